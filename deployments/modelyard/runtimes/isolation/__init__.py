"""Code that runs in a process, and perhaps an environment, of its own."""
