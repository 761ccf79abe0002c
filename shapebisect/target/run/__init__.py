"""Runs candidates and repros: in a warm server, or fresh as their reader will."""
