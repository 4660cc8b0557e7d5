"""Many outcomes, added up in constant memory."""

from dataclasses import dataclass, field

from modelyard.comparison.outcome import Outcome, worse


@dataclass
class Measure:
    worst: float
    total: float = 0.0
    count: int = 0

    @property
    def mean(self) -> float:
        return self.total / self.count


@dataclass
class Summary:
    """It holds only numbers, so it shows nothing of a request. It has no lock of its own."""

    same: int = 0
    different: int = 0
    unknown: int = 0
    measures: dict[str, Measure] = field(default_factory=dict)

    @property
    def compared(self) -> int:
        return self.same + self.different

    @property
    def agreement(self) -> float | None:
        """None until something has been compared."""
        return self.same / self.compared if self.compared else None

    def add(self, outcome: Outcome) -> None:
        setattr(self, outcome.verdict, getattr(self, outcome.verdict) + 1)
        for name, value in outcome.measures.items():
            measure = self.measures.setdefault(name, Measure(value))
            measure.worst = worse(name, measure.worst, value)
            measure.total += value
            measure.count += 1
