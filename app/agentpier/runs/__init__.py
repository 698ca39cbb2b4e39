"""A run's lifecycle, its key's limits, and what is remembered of it for the next."""
