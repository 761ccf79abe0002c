"""Runs in the user's interpreter, with only the standard library and torch.

It is loaded by path under another name, so every import inside it is relative.
"""
