"""What it takes to use the litellm library as one more wire."""
