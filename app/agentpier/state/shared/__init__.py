"""The state of any number of replicas, in Valkey or Redis."""
