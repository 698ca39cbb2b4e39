"""An OpenAI-compatible gateway that runs the tool loop on the server."""
