"""The loops that turn a request into output parts."""
