"""Terms as Triton text, with what is computed twice given a name, and sizes turned into kernel parameters.

A term's variables are of four kinds: `launch` (a size or stride), `program` (an index of this program), `lane` (an
`arange`) and `run` (a value that the application computed). Whatever has no `run` in it is hoisted out of loops.
"""

from __future__ import annotations

from dataclasses import dataclass

from warpyard.core import Expr

from ..symbolic.algebra import Atom, Call, Term, Variable, term
from .code import Code, tidy
from .facts import expression, on_host


@dataclass
class Measure:
    """An integer parameter of the kernel."""

    name: str
    value: Expr
    useful_multiple: int = 1
    """What it must be a multiple of for accesses to be 16 bytes wide."""


def invariant(value: Term) -> bool:
    return all(variable.kind != "run" for variable in value.variables)


def is_block(variable: Variable) -> bool:
    """Whether it is an index that the application computed, and that may differ from lane to lane."""
    return variable.kind == "run" and variable.detail == "block"


class Printer:
    def __init__(self, code: Code) -> None:
        self.code = code
        self.measures: dict[Term, Measure] = {}
        self._hoisted: dict[Term | str, str] = {}
        self._recent: dict[Term, str] = {}
        self.stem = "index"

    def begin(self, stem: str) -> None:
        """Starts one access. Names of values that vary are not carried over, as they may belong to another branch."""
        self.stem, self._recent = stem, {}

    def write(self, value: Term) -> str:
        """Text that may need parentheses."""
        if value in self.measures:
            return self.measures[value].name
        return self._hoisted.get(value) or self._recent.get(value) or tidy(value.write(self._atom))

    def name(self, value: Term, suffix: str = "index") -> str:
        """Text that stands alone."""
        if on_host(value) and any(len(monomial) > 1 for monomial in value.parts):
            return self.measure(value).name
        text = self.write(value)
        if text.isidentifier() or on_host(value) or isinstance(value.atom, Variable):
            return text if text.isidentifier() else f"({text})"
        known = self._hoisted if invariant(value) else self._recent
        known[value] = self.code.temporary(f"{self.stem}_{suffix}", text, hoist=invariant(value))
        return known[value]

    def hoist(self, text: str, suffix: str) -> str:
        if text not in self._hoisted:
            self._hoisted[text] = self.code.temporary(f"{self.stem}_{suffix}", text, hoist=True)
        return self._hoisted[text]

    def measure(self, value: Term) -> Measure:
        if value not in self.measures:
            hint = value.atom.name if isinstance(value.atom, Variable) else f"{self.stem}_count"
            self.measures[value] = Measure(self.code.names.fresh(hint), expression(value))
        return self.measures[value]

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Variable):
            return self.measure(term(atom)).name if atom.kind == "launch" else atom.name
        assert isinstance(atom, Call)
        operation, whole = atom.operation, term(atom)
        if on_host(whole) and not (
            operation in ("//", "%", "cdiv") and atom.left.nonnegative and atom.right.nonnegative
        ):
            return self.measure(whole).name  # Triton's division truncates, and the launcher's floors.
        if known := self._hoisted.get(whole) or self._recent.get(whole):
            return known
        left, right = self.name(atom.left), self.name(atom.right)
        function = {"cdiv": "tl.cdiv", "min": "tl.minimum", "max": "tl.maximum"}.get(operation)
        return f"{function}({left}, {right})" if function else f"({left} {operation} {right})"
