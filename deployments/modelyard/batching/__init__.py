"""Joining, splitting and padding requests without changing any answer."""
