"""The released name of `runtimes.detection`."""

from modelyard.runtimes.detection import detect_type as detect_type
