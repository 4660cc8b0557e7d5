"""The types that every layer shares. They need only NumPy."""
