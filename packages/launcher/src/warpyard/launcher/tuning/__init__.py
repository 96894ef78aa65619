"""Finding the fastest right configuration of a kernel."""

from .budget import Budget
from .cache_file import read_cache
from .recorded import replay
from .results import Result, Results
from .tuner import NoRightCandidate, tune

__all__ = ["Budget", "NoRightCandidate", "Result", "Results", "read_cache", "replay", "tune"]
