"""What the JAX models share."""
