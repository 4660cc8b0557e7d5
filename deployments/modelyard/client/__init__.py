"""A typed client."""
