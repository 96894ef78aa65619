"""`python -m warpyard.launcher.conformance FRONTEND` holds an installed frontend to the catalogue and the contract."""

from __future__ import annotations

from typing import Annotated

import typer

from warpyard.core import WarpyardError

from .. import settings
from . import OPERATORS, Implementation, check, fixed_cases, implementations
from .contract import CONTRACT, Breach


def _fixed_cases(implementation: Implementation) -> None:
    for case in fixed_cases(OPERATORS[implementation.operator]):
        if complaint := check(implementation, case).complaint:
            raise Breach(f"{case}: {complaint}")


def main(
    frontend: Annotated[str, typer.Argument(help="Its name among the `warpyard.operators` entry points.")],
) -> None:
    """Run every operator on the fixed cases with the emulator's checks on, and the contract on the first."""
    settings.overrides["WARPYARD_CHECK"] = "1"
    found = implementations(frontend=frontend)
    if not found:
        raise typer.BadParameter(f"no installed frontend {frontend!r} registers operators")
    work = [(item, "fixed cases", _fixed_cases) for item in found]
    failures = 0
    for implementation, name, clause in [*work, *((found[0], *entry) for entry in CONTRACT.items())]:
        try:
            clause(implementation)
            print(f"ok      {implementation!r}: {name}")
        except (Breach, WarpyardError) as error:
            failures += 1
            print(f"FAILED  {implementation!r}: {name}: {error}")
    raise typer.Exit(min(failures, 1))


typer.run(main)
