"""The side of the tool that talks to the interpreter of the user."""
