"""HTTP routes, access control and the dashboard's files."""
