"""The pages at `/` and `/docs`. They are files, and ask the public API for all that they show."""
