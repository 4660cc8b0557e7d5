"""`modelyard up`: `serve run` in a child process, and what the user is told about it."""
