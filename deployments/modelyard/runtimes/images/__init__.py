"""JPEG and PNG bytes, as the input of any tensor model."""
