"""Follows an expression of the user's back to where its value was written.

The result is a `Term`: source text that computes the value again from recorded tensors and from literals,
in which each piece knows the user's expression that it stands for. An edit to any of those expressions can
so be replayed. What cannot be followed becomes the recorded value.
"""
