"""A client's `context_management` and `truncation`, for providers that have neither."""
