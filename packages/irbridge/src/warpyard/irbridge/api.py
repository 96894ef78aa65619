"""The public functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack, overload

from warpyard.core import CompileError, Target, files
from warpyard.launcher import Kernel
from warpyard.launcher.frontends import settings

from . import building
from .languages.driver import LIBRARY
from .pragmas import Pragmas
from .program import Command, Program
from .snapshot import Code
from .source import IrSource, kernel_names

__all__ = ["LIBRARY", "Code", "kernel", "kernels", "translate"]

Input = files.PathLike | Code
Inputs = Input | Sequence[Input]


class Settings(TypedDict, total=False):
    constants: Mapping[str, Any]
    """Numbers, booleans and types that the source sees as it sees tunables."""
    include_dirs: Sequence[files.PathLike]
    options: Sequence[str] | Mapping[str, Sequence[str]]
    """Flags for the compiler; for mixed languages, a mapping from `c`, `c++`, `rust` or `zig`."""
    compiler: Command | Mapping[str, Command] | None
    """A path or a command, in place of the usual compiler; for mixed languages, a mapping."""
    stub_undefined: bool
    """Gives each undefined function that returns nothing an empty body, as cutransform does."""


def kernel(name: str, /, *sources: Inputs, directives: str | Sequence[str] = (), **how: Unpack[Settings]) -> Kernel:
    """The function `name` of the linked `sources`, ready to launch, tune and build.

    `directives` are read after the source's own `pragma kernel` lines. The files are read now, and compiled once to
    learn the signature.
    """
    if not isinstance(name, str) or not sources:
        raise CompileError('give the name of the kernel and then its files: irbridge.kernel("kernel_scale", "scale.c")')
    lines = [directives] if isinstance(directives, str) else directives
    return Kernel(IrSource(name, _read(sources, how), lines))


def kernels(*sources: Inputs, **how: Unpack[Settings]) -> dict[str, Kernel]:
    """Each function whose name begins with `kernel`, or that its language marks as one."""
    program = _read(sources, how)
    return {name: Kernel(IrSource(name, program)) for name in kernel_names(program)}


@overload
def translate(
    *sources: Inputs,
    to: Literal["ptx", "ll"] = ...,
    names: Sequence[str] = ...,
    target: str | Target | None = ...,
    directives: Sequence[str] = ...,
    **how: Unpack[Settings],
) -> str: ...
@overload
def translate(
    *sources: Inputs,
    to: Literal["cubin", "bc"],
    names: Sequence[str] = ...,
    target: str | Target | None = ...,
    directives: Sequence[str] = ...,
    **how: Unpack[Settings],
) -> bytes: ...
def translate(
    *sources: Inputs,
    to: str = "ptx",
    names: Sequence[str] = (),
    target: str | Target | None = None,
    directives: Sequence[str] = (),
    **how: Unpack[Settings],
) -> str | bytes:
    """One module with the named kernels, or all, for use outside Warpyard. Nothing is cached.

    Tunables take their defaults, unless `constants` has them.
    """
    if to not in ("ptx", "cubin", "ll", "bc"):
        raise CompileError(f"cannot translate to {to!r}; choose ptx, cubin, ll or bc")
    names = [names] if isinstance(names, str) else names
    program = _read(sources, how)
    chosen = Target.parse(target or settings.target() or "sm_90a")
    tunables = Pragmas.of(program).common_defaults(names, directives, chosen)
    if to in ("ll", "bc"):
        result = program.lower(names, tunables, chosen, "ir")
        building.warn(result.notes)
        return result.ir if to == "ll" else result.bitcode
    result, compiled = building.assemble(program, names, tunables, chosen)
    building.warn(result.notes)
    return result.ptx if to == "ptx" else compiled.cubin


def _read(sources: Sequence[Inputs], how: Settings) -> Program:
    flat: list[Any] = [item for group in sources for item in (group if isinstance(group, list | tuple) else [group])]
    return Program.read(flat, **how)
