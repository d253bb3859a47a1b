"""One sandbox on its own: the Python API, and changes to review."""
