"""Metrics, kept by each process and gathered for `/metrics`; a request's timing and spans."""
