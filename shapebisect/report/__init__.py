"""Writes a report for people and for machines."""
