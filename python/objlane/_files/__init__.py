"""Objects as Python's binary files."""
