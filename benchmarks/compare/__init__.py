"""Modelyard beside what users would pick instead. docs/performance.md has the method."""

from tests.fixtures.isolation import isolate_process

isolate_process()
