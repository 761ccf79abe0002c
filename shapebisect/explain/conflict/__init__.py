"""Finds two facts that an op cannot square, and the edit to the user's own code that squares them."""
