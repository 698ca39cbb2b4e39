"""`serve --workers`: several replicas on one port, and the process that keeps them running."""
