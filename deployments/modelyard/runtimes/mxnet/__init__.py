"""MXNet checkpoints: read here without MXNet, and run in a child process that has it."""
