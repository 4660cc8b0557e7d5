"""Writes a sample of a model's requests and answers to files."""
