"""Checks and compares kernels against an operator: your own, or one of the catalogue that every frontend has."""

from .case import Case, Placed, Verdict
from .comparison import Row, compare
from .definition import Operator
from .operators import OPERATORS, operator_named
from .registry import Implementation, check, implementations, prebuild
from .strategies import cases, fixed_cases
from .verification import Outcome, verify

__all__ = [
    "OPERATORS",
    "Case",
    "Implementation",
    "Operator",
    "Outcome",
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
    "verify",
]
