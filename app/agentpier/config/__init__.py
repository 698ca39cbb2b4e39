"""Environment settings and the YAML file."""
