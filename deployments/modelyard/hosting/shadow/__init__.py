"""Gives a candidate version copies of live calls, and compares its answers."""
