"""One catalogue of operators and one contract, to which every frontend is held."""

from .case import Case, Placed, Verdict
from .catalogue import OPERATORS, Operator, operator_named
from .registry import Implementation, check, implementations
from .strategies import cases, fixed_cases

__all__ = [
    "OPERATORS",
    "Case",
    "Implementation",
    "Operator",
    "Placed",
    "Verdict",
    "cases",
    "check",
    "fixed_cases",
    "implementations",
    "operator_named",
]
