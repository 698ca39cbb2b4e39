"""The built-in `files` toolset, and the filtered view of the workspace behind it."""
