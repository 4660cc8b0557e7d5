"""Running a model over files, in jobs that can be killed and resumed."""

from modelyard.offline.folder import WriteFailed
from modelyard.offline.job import Summary, infer

__all__ = ["Summary", "WriteFailed", "infer"]
