"""MXNet checkpoints without MXNet: the graph is lowered to one JAX function."""
