"""The ladder and the resolver: pure functions from a name and a snapshot to a route."""
