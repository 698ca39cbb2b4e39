"""The wrappers that keep a prompt within its model's window."""
