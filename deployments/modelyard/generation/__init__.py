"""Continuous batching for language models, in plain Python. It owns no tensors."""
