"""All the checks of one operator's kernels: the fixed cases, and the contract."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from unittest import mock

from warpyard.core import ArgumentError, WarpyardError

from .. import settings
from .case import Case
from .contract import CONTRACT, Breach
from .definition import Operator
from .operators import operator_named
from .registry import Extras, Implementation, candidates, check
from .strategies import fixed_cases


@dataclass(frozen=True)
class Outcome:
    kernel: str
    check: str
    """A case, or a clause of the contract."""
    complaint: str | None = None

    @property
    def ok(self) -> bool:
        return self.complaint is None

    def __str__(self) -> str:
        return (
            f"ok      {self.kernel}: {self.check}"
            if self.ok
            else f"FAILED  {self.kernel}: {self.check}: {self.complaint}"
        )


def _require_right(implementation: Implementation, case: Case) -> None:
    if complaint := check(implementation, case).complaint:
        raise Breach(complaint)


def outcomes(implementation: Implementation, contract: bool) -> Iterator[Outcome]:
    """One after another, as they are found. On the emulator, its checks are on."""
    cases = {repr(case): case for case in fixed_cases(operator_named(implementation.operator))}
    steps: dict[str, Callable[[], None]] = {
        **{name: partial(_require_right, implementation, case) for name, case in cases.items()},
        **{name: partial(clause, implementation) for name, clause in CONTRACT.items() if contract},
    }
    for name, step in steps.items():
        complaint = None
        try:
            with mock.patch.dict(settings.overrides, WARPYARD_CHECK="1"):
                step()
        except (Breach, WarpyardError) as error:
            complaint = str(error)
        yield Outcome(implementation.label, name, complaint)


def verify(operator: str | Operator, kernels: Extras = (), *, contract: bool = True) -> list[Outcome]:
    """Holds `kernels` to the operator's fixed cases and to the contract, and returns the outcome of each check.

    The operator's own kernels are checked too. A name in the catalogue, with no `kernels`, means the frontends'.
    """
    entry = operator_named(operator)
    if not (chosen := candidates(entry, kernels, () if kernels else None)):
        raise ArgumentError(f"there is nothing to check: give {entry.name} some kernels=")
    return [outcome for implementation in chosen for outcome in outcomes(implementation, contract)]
