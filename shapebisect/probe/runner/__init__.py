"""Runs candidates in a warm interpreter. Keeps to Python 3.7 and torch 1.1."""
