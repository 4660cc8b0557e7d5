"""What the protocols share: bodies, JSON, tensors in JSON, event streams, error statuses."""
