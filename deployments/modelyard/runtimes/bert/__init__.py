"""Sentence encoders of the BERT family, in JAX."""
