"""Modelyard beside what users would pick instead. docs/performance.md has the method."""
