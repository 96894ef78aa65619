"""`warpyard compile`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from warpyard.core import ArgumentError, Artifact, Target, files

from .. import devices, settings
from ..frontends import Request
from . import sources
from .output import Json, print_json


def _repeatable(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help + " Repeatable.")


def compile(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Source files, linked together.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Ends in .wyk (the default), .ptx, .cubin, .bc or .ll.")
    ] = None,
    kernel: sources.KernelName = None,
    target: sources.TargetName = None,
    arg: sources.Arguments = None,
    config: Annotated[list[str] | None, _repeatable("--config", help="Build only NAME=VALUE,NAME=VALUE.")] = None,
    grid: Annotated[str | None, typer.Option(help="Blocks, such as 8 or 8x4, where the source does not say.")] = None,
    block: Annotated[str | None, typer.Option(help="Threads per block, likewise.")] = None,
    shared: Annotated[int | None, typer.Option(help="Dynamic shared bytes, likewise.")] = None,
    define: Annotated[list[str] | None, _repeatable("--define", "-D", help="A constant, NAME=VALUE.")] = None,
    include: Annotated[list[Path] | None, _repeatable("--include", "-I", help="A folder of headers.")] = None,
    template: Annotated[list[str] | None, _repeatable("--template", "-t", help="A C++ template argument.")] = None,
    pragma: Annotated[list[str] | None, _repeatable("--pragma", help="Directives, as after #pragma kernel.")] = None,
    option: Annotated[list[str] | None, _repeatable("--option", help="A frontend's setting, NAME=VALUE.")] = None,
    compiler: Annotated[
        str | None,
        typer.Option(help="nvrtc or nvcc for CUDA C++; a path for C, Rust or Zig. Default: as the file needs."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Build a kernel from source. No GPU is needed."""
    output = output or Path(paths[0].with_suffix(".wyk").name)
    chosen = Target.parse(target) if target else settings.target() or devices.named().target
    defines, options = sources.assignments(define), sources.assignments(option)
    options |= {"compiler": compiler} if compiler else {}
    request = Request(paths, kernel, template or (), defines, include or (), pragma or (), options, chosen.name)
    frontend = sources.frontend_for(paths[0])
    emit = frontend.emit if frontend else {}
    summary: dict[str, Any] = {"output": str(output), "target": chosen.name}
    if output.suffix not in (".wyk", ".ptx", ".cubin", *emit):
        endings = " ".join(dict.fromkeys([".wyk", ".ptx", ".cubin", *emit]))
        raise ArgumentError(f"{output} has an ending that {paths[0].name} cannot become; use one of {endings}")
    if output.resolve() in [path.resolve() for path in paths] and output.suffix != ".bc":
        raise ArgumentError(f"{output} is also the input; choose another name with -o")
    if output.suffix in emit and not config:
        files.write_atomically(output, emit[output.suffix](request))
    elif output.suffix in (".wyk", ".ptx", ".cubin"):
        sizes = {"grid": grid and sources.sizes(grid), "block": block and sources.sizes(block), "shared": shared}
        opened = sources.open_kernel(request)
        opened = opened.using(target=chosen, **{name: size for name, size in sizes.items() if size is not None})
        configs = [sources.configuration(text) for text in config or ()]
        artifact = sources.build(opened, paths[0], arg, configs or (None if output.suffix == ".wyk" else [{}]))
        _write(artifact, output)
        summary |= {"name": artifact.name, "frontend": artifact.frontend, "variants": len(artifact.variants)}
    else:
        raise ArgumentError(f"--config does not apply to {output.suffix} output; set the tunables with -D")
    if as_json:
        print_json(summary)
    else:
        held = f": {summary['name']}, {summary['variants']} variants" if output.suffix == ".wyk" else ""
        print(f"{output}{held} for {chosen}")


def _write(artifact: Artifact, output: Path) -> None:
    """Bare code has no guards, so it is the last variant of the first configuration: the one that promises least."""
    first = artifact.variants[0].config
    variant = [entry for entry in artifact.variants if entry.config == first][-1]
    content = artifact.to_bytes() if output.suffix == ".wyk" else getattr(variant, output.suffix[1:])
    if content is None:
        raise ArgumentError(f"{artifact.name} has no cubin: its PTX is newer than the installed assembler")
    files.write_atomically(output, content)
