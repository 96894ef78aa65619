"""`warpyard export`."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from .output import Json, print_json


def export(
    artifact: Annotated[Path, typer.Argument(metavar="KERNEL.wyk")],
    output: Annotated[Path, typer.Option("-o", "--output", help="The directory to write to.")] = Path(),
    name: Annotated[str | None, typer.Option(help="Names the files and functions. Default: the kernel's name.")] = None,
    wisdom: Annotated[
        list[Path] | None, typer.Option(help="A directory of wisdom. Default: those that a launch would search.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a C header and source that launch an artifact and need only the CUDA driver."""
    from warpyard.core import Artifact

    from ..export import export_c, with_wisdom

    written = export_c(with_wisdom(Artifact.load(artifact), wisdom), output, name)
    if as_json:
        print_json(dataclasses.asdict(written))
        return
    parameters = "".join(f", {c_type} {parameter}" for c_type, parameter in written.parameters)
    print(f"Wrote {written.header} and {written.source}: {written.variants} variants, {written.records} tuned choices.")
    print(f"CUresult {written.name}_launch(CUstream stream{parameters});")
