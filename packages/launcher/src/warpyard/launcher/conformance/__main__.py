"""`python -m warpyard.launcher.conformance FRONTEND` holds an installed frontend to the catalogue and the contract."""

from __future__ import annotations

from typing import Annotated

import typer

from .registry import implementations
from .verification import outcomes


def main(
    frontend: Annotated[str, typer.Argument(help="Its name among the `warpyard.operators` entry points.")],
) -> None:
    """Run every operator on the fixed cases with the emulator's checks on, and the contract on the first."""
    found = implementations(frontend=frontend)
    if not found:
        raise typer.BadParameter(f"no installed frontend {frontend!r} registers operators")
    failures = 0
    for implementation in found:
        for outcome in outcomes(implementation, contract=implementation is found[0]):
            failures += not outcome.ok
            print(outcome)
    raise typer.Exit(min(failures, 1))


typer.run(main)
