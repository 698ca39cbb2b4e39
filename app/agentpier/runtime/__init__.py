"""Loading and reloading the setup, discovery, keys, and each model name's plan."""
