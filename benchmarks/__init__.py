"""Measures the tool beside the floor and its peers."""
