"""Reads notebooks and pasted text, and runs them in a real kernel."""
