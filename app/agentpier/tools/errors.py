"""The failure that every kind of tool raises."""


class ToolError(Exception):
    """A failure whose message is meant for the model."""
