"""Runs an edited copy of the user's program, whose writes go to scratch, and gives an account of it."""
