"""The `args` of a Serve config, and its mistakes in words."""
