"""Modelyard's own routes, for what the other protocols cannot say."""
