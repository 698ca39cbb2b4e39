"""Ollama's native API. Its `/v1` can neither size the context nor refuse to cut a prompt."""
