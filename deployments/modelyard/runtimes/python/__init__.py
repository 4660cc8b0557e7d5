"""A user's own Python: `type: python`, and `hooks` around any tensor model."""
