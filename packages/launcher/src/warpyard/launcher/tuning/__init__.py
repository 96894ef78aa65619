"""Finding the fastest right configuration of a kernel."""

from .budget import Budget
from .cache_reader import read_cache
from .problem import TuningProblem, load_tuning_problem, write_wisdom_for_problem
from .recorded import replay
from .results import Results
from .run import NoRightCandidate
from .trials import Result
from .tuner import tune

__all__ = [
    "Budget",
    "NoRightCandidate",
    "Result",
    "Results",
    "TuningProblem",
    "load_tuning_problem",
    "read_cache",
    "replay",
    "tune",
    "write_wisdom_for_problem",
]
