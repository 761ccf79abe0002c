"""Finds the lines to look at, the nearest passing variant, and whose bug it is."""
