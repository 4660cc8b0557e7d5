"""What a source holds, and how to serve it."""
