"""Runs in a Jupyter kernel, and ties what is recorded there to cells and their lines."""
