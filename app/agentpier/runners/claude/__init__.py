"""The two runners on the Claude Agent SDK. Only this package imports it."""
