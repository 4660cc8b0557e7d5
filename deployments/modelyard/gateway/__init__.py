"""From a model's name to its backend: limits, deadlines and retries."""
