"""Failing and healthy programs, and the code that tries the tool on them from the outside."""
