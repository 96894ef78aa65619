"""The slow part of a build. It may run in a worker process."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence

from warpyard.core import CompileError, Config, Guard, Launch, Target, Variant
from warpyard.core.operators import Value
from warpyard.launcher.frontends import toolchain

from .llvm.messages import Entry, Result
from .program import NEWEST_PTX, Program

_NEEDS_NEWER_PTX = re.compile(r"Cannot select: intrinsic %llvm\.nvvm|requires PTX|needs target feature|PTX ISA")


def assemble(
    program: Program, names: Sequence[str], tunables: Mapping[str, Value], target: Target
) -> tuple[Result, toolchain.Compiled]:
    """Uses an old PTX version, which more drivers load, unless the code needs a newer one."""

    def attempt(ptx_version: int) -> tuple[Result, toolchain.Compiled]:
        result = program.lower(names, tunables, target, "ptx", ptx_version)
        return result, toolchain.assemble(result.ptx, target, result.entries[0].symbol)

    try:
        return attempt(0)
    except CompileError as error:
        if not _NEEDS_NEWER_PTX.search(str(error)):
            raise
    return attempt(NEWEST_PTX)


def variant(
    program: Program,
    entry: Entry,
    tunables: Mapping[str, Value],
    config: Config,
    target: Target,
    launch: Launch,
    guards: tuple[Guard, ...],
) -> Variant:
    result, compiled = assemble(program, [entry.name], tunables, target)
    for before, now in zip(entry.parameters, result.entries[0].parameters, strict=False):
        if before != now:
            raise CompileError(
                f"parameter {before.name} of {entry.name} changes with the configuration ({config}) or the target; "
                "a kernel has one signature, so give its types as constants="
            )
    if len(entry.parameters) != len(result.entries[0].parameters):
        raise CompileError(f"the number of parameters of {entry.name} changes with the configuration ({config})")
    block = [axis.bind(config) for axis in launch.block or ()]
    if block and all(axis.is_constant for axis in block):
        compiled = _fit_registers(compiled, math.prod(axis.value for axis in block), target)
    return Variant(
        target,
        config,
        entry.symbol,
        compiled.ptx,
        compiled.cubin,
        launch,
        guards,
        resources=compiled.resources,
        source=program.snapshot.listing(),
        notes=result.notes,
    )


def _fit_registers(compiled: toolchain.Compiled, threads: int, target: Target) -> toolchain.Compiled:
    """Stands in for CUDA's `__launch_bounds__` where a large block would need more registers than there are."""
    limits = target.attributes
    # Registers are handed out eight at a time, to whole warps, from four equal files.
    needed = -(-(compiled.resources.registers or 0) // 8) * 8 * -(-threads // 128) * 128
    if needed <= limits["MAX_REGISTERS_PER_BLOCK"] or threads > limits["MAX_THREADS_PER_BLOCK"]:
        return compiled
    ptx = re.sub(rf"\.entry {compiled.entry}\([^)]*\)(?=\s*{{)", rf"\g<0>\n.maxntid {threads}", compiled.ptx)
    return toolchain.assemble(ptx, target, compiled.entry)


def warn(notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=3)
