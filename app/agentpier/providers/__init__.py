"""The transport, one adapter for each wire, vendors as data and the model catalogue."""
