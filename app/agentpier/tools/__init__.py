"""Toolsets, and the one executor with its gates."""
