"""Wire formats, translated to and from the core types."""
