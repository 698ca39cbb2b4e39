"""Times every other path at its usual size and at ten times that."""
