"""One catalogue of operators and one contract, to which every frontend is held."""

from .case import Case, Placed, Verdict
from .comparison import Row, compare
from .operators import OPERATORS, Operator, operator_named
from .registry import Implementation, check, implementations, prebuild
from .strategies import cases, fixed_cases

__all__ = [
    "OPERATORS",
    "Case",
    "Implementation",
    "Operator",
    "Placed",
    "Row",
    "Verdict",
    "cases",
    "check",
    "compare",
    "fixed_cases",
    "implementations",
    "operator_named",
    "prebuild",
]
