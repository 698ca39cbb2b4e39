"""The event bus and what listens to runs: metrics, logs and traces."""
