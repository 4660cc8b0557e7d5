"""Run each as `python -m benchmarks.NAME`. All stay on loopback, and out of the user's home."""

from tests.fixtures.isolation import isolate_process

isolate_process()
