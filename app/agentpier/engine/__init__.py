"""One run's life, and the runtime that runs lease."""
