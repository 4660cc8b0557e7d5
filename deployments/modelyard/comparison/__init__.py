"""Whether two models gave the same answer, by task. `compare` and shadow traffic both use it."""

from modelyard.comparison.answers import compare_answers
from modelyard.comparison.outcome import Outcome
from modelyard.comparison.summary import Summary
from modelyard.comparison.tolerances import Tolerances

__all__ = ["Outcome", "Summary", "Tolerances", "compare_answers"]
