"""The types that every layer shares. Needs only NumPy, except `config`, which needs pydantic."""
