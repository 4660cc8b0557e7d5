"""`modelyard bench`."""
