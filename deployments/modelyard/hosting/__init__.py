"""A model's life inside one process: fetched, loaded, warmed, replaced, released."""
