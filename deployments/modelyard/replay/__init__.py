"""Sends a file's records to a model: one of a cluster's, or one on the server that it replaces."""
