"""`modelyard compare`."""
