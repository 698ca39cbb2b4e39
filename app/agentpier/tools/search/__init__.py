"""Tool search: the model is shown only the tools that it has asked for."""
