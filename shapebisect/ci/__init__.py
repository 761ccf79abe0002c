"""Runs many notebooks as one CI job, each in a `shapebisect reduce` of its own."""
