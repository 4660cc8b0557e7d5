"""The HTML page that `compare` and `bench` write."""
