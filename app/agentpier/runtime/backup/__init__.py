"""Backing up and restoring the store that a setup names."""
