"""Turns a graph, and the definitions lifted from user code, into readable source."""
