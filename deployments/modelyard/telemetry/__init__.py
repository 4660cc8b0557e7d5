"""Metrics, kept by each process and gathered for `/metrics`."""
