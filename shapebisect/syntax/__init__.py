"""The user's own source as libcst trees: one statement a line, each tagged with where it came from."""
