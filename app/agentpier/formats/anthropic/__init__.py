"""Anthropic Messages: the dialect that clients speak, and the wire to upstreams."""
