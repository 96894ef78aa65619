"""`warpyard replay`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from warpyard.core import Config

from . import sources
from .output import Json, print_json


def replay(
    capture: Annotated[Path, typer.Argument(metavar="CAPTURE", help="The .json file of a captured launch.")],
    check: Annotated[bool, typer.Option("--check", help="Run on the emulator, and look for races.")] = False,
    config: Annotated[str | None, typer.Option(help="NAME=VALUE,NAME=VALUE. Default: as it was captured.")] = None,
    data_dir: Annotated[Path | None, typer.Option("--data-dir", "-d", help="Where the data files are.")] = None,
    rtol: Annotated[float | None, typer.Option(min=0, help="Relative tolerance. Default: by element type.")] = None,
    atol: Annotated[float | None, typer.Option(min=0, help="Absolute tolerance.")] = None,
    as_json: Json = False,
) -> None:
    """Run a captured launch once, and compare its arrays with the captured ones."""
    from ..tuning.rerun import rerun

    found = rerun(capture, data_dir, sources.configuration(config or ""), check, rtol, atol)
    if as_json:
        print_json({**vars(found), "ok": found.ok})
    else:
        chosen = f" with {Config(found.config)}" * bool(found.config)
        print(f"{found.kernel} ran on {found.device}{chosen}{', and the checker found nothing' * found.checked}.")
        for name, difference in found.arrays.items():
            print(f"{name}: {difference or 'as captured'}")
    if not found.ok:
        raise typer.Exit(1)
