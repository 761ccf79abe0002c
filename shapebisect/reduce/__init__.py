"""Makes a failing case smaller while it keeps failing the same way."""
