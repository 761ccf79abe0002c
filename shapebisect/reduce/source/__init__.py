"""Reduces the source of a program, where no graph of its ops reproduces the failure."""
