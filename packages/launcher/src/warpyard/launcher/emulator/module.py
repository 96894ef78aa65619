"""A loaded PTX module, and the checks that the driver would make before a launch."""

import math
import os
import sys
import threading
from collections.abc import Sequence
from functools import partial

import numpy as np

from warpyard.core import ArgumentError, Target

from . import instructions  # noqa: F401 (fills the table of instructions)
from .addresses import MAX_LOCAL, SHARED_START, align
from .batch import Dim3, Launch
from .checker import History
from .checker.shadow import MAX_THREADS
from .errors import KernelError
from .grid import resident_blocks, run_grid
from .parser import parse
from .program import Code
from .regions import HostMemory, Region, allocate
from .statics import Statics
from .symbols import ModuleSymbols
from .syntax import Function, Variable
from .types import Array

_MAX_PARAMETER_BYTES = 32764


class Module(ModuleSymbols):
    """Parses PTX. Functions are decoded when a launch first needs them."""

    def __init__(self, ptx: str) -> None:
        super().__init__(parse(ptx))
        self.statics = Statics(self.syntax, self.function_addresses)
        self.heap: dict[int, Array] = {}
        self._code: dict[tuple[Function, bool], Code] = {}
        self._lock = threading.Lock()

    @property
    def entries(self) -> list[str]:
        return [
            name for name, function in self.syntax.functions.items() if function.is_entry and function.body is not None
        ]

    def variable(self, name: str) -> Array:
        """The bytes of a `.global` or `.const` variable, to read or write in place."""
        for variable, data in self.statics.storage.items():
            if variable.name == name:
                return data[: variable.size]
        raise ArgumentError(f"The module has no .global or .const variable {name}.")

    def code(self, function: Function, checked: bool = False) -> Code:
        with self._lock:
            if (function, checked) not in self._code:
                self._code[function, checked] = Code(function, self, checked)
            return self._code[function, checked]

    def prepare(self, entry: str, checked: bool = False) -> list[Code]:
        """Decodes a kernel, then every function that it may call."""
        if entry not in self.entries:
            raise ArgumentError(f"The PTX has no kernel {entry}; it has {', '.join(self.entries) or 'none'}.")
        functions = [self.syntax.functions[entry]]
        tables = " ".join(variable.initialiser or "" for variable in self.syntax.statics if variable.type[1:] == "64")
        functions += [f for f in self.syntax.functions.values() if not f.is_entry and f.body and f.name in tables]
        for function in functions:
            callees = self.code(function, checked).callees
            functions += [callee for callee in callees if callee.body is not None and callee not in functions]
        return [self.code(function, checked) for function in functions]

    def launch(
        self,
        entry: str,
        *,
        grid: Sequence[int],
        block: Sequence[int],
        cluster: Sequence[int] = (1, 1, 1),
        shared: int = 0,
        params: Sequence[bytes] = (),
        memory: Sequence[Region] = (),
        check: bool = False,
        cooperative: bool = False,
        step_limit: int | None = None,
        target: str | Target = "sm_90a",
    ) -> None:
        """Runs a kernel to its end. Pointers in `params` are host addresses, and `memory` lists what they may reach.

        `target` is the GPU whose limits on shared memory and on resident blocks apply.
        """
        codes = self.prepare(entry, check)
        function = codes[0].function
        cluster = function.directives.get("reqnctapercluster", cluster) if math.prod(cluster) == 1 else cluster
        shape = _dim3(grid), _dim3(block), _dim3(cluster)
        addresses, shared_size = _lay_out_shared(codes, shared)
        attributes = Target.parse(target).attributes
        limit = attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]
        if objection := _objection(codes[0], *shape, shared, shared_size, limit):
            raise ArgumentError(f"Kernel {entry} cannot be launched: {objection}.")
        parameters, offsets = _pack(function, params)
        workspace = allocate(64)
        addresses |= {variable: parameters.ctypes.data + offset for variable, offset in offsets.items()}
        regions = [
            *memory,
            *self.statics.regions,
            *(Region("memory from malloc", address, len(data)) for address, data in self.heap.items()),
            Region("the kernel's parameters", parameters.ctypes.data, len(parameters), False),
            *[Region("the grid's barrier", workspace.ctypes.data, len(workspace))] * cooperative,
        ]
        launch = Launch(
            entry,
            self.syntax,
            *shape,
            dynamic_shared=shared,
            shared_size=shared_size,
            addresses=addresses | self.statics.addresses,
            parameters=parameters.ctypes.data,
            host=HostMemory(regions),
            heap=self.heap,
            step_limit=step_limit or _step_limit(),
            grid_workspace=workspace.ctypes.data if cooperative else 0,
            attributes=attributes,
        )
        if cooperative and launch.blocks > (room := resident_blocks(launch)):
            raise ArgumentError(f"A cooperative launch of {entry} has at most {room} blocks, not {math.prod(grid)}.")
        try:
            with np.errstate(all="ignore"):
                self._run(launch, codes, check)
        except MemoryError:
            raise KernelError(f"The host ran out of memory while emulating kernel {entry}.", "memory") from None
        finally:
            if launch.output:
                sys.stdout.write("".join(text for _, text in sorted(launch.output, key=lambda item: item[0])))
                sys.stdout.flush()

    def _run(self, launch: Launch, codes: list[Code], check: bool) -> None:
        run = partial(run_grid, launch, codes, partial(self.code, checked=check))
        if not check:
            return run(None)
        if launch.stride * launch.blocks > MAX_THREADS:
            raise ArgumentError(f"Kernel {launch.name} has more than the {MAX_THREADS} threads that can be checked.")
        history = History(launch, {line: lanes for code in codes for line, lanes in code.replicas.items()})
        run(history)
        if history.found:
            run(history.undo())


def _step_limit() -> float:
    text = os.environ.get("WARPYARD_STEP_LIMIT", "").strip()
    if text and not (text.isascii() and text.isdigit() and len(text) < 20):
        raise ArgumentError(f"WARPYARD_STEP_LIMIT is {text!r}; set it to a number of instructions, or 0 for no limit.")
    return int(text or 0) or math.inf


def _dim3(sizes: Sequence[int]) -> Dim3:
    x, y, z = (*map(int, sizes), 1, 1, 1)[:3]
    return x, y, z


def _lay_out_shared(codes: list[Code], dynamic: int) -> tuple[dict[Variable, int], int]:
    """Static variables in the order of their declarations, then the dynamic part that all extern ones name."""
    variables = sorted({variable for code in codes for variable in code.shared}, key=lambda v: (v.line, v.name))
    addresses, end = {}, SHARED_START
    for variable in variables:
        if not variable.extern:
            addresses[variable] = align(end, variable.alignment)
            end = addresses[variable] + variable.size
    if external := [variable for variable in variables if variable.extern]:
        end = align(end, max(16, *(variable.alignment for variable in external)))
        addresses |= dict.fromkeys(external, end)
    return addresses, end + dynamic - SHARED_START


def _objection(code: Code, grid: Dim3, block: Dim3, cluster: Dim3, dynamic: int, shared: int, limit: int) -> str | None:
    directives = code.function.directives
    most = min(1024, math.prod(directives.get("maxntid", (1024,))))
    needed_block, needed_cluster = directives.get("reqntid", block), directives.get("reqnctapercluster", cluster)
    if min(*grid, *block, *cluster) < 1 or dynamic < 0:
        return f"the grid {grid}, block {block} and cluster {cluster} must be positive, and shared bytes not negative"
    rules = [
        (grid[0] < 2**31 and max(grid[1:]) < 2**16, f"the grid {grid} exceeds (2147483647, 65535, 65535)"),
        (
            math.prod(block) <= most and block[2] <= 64,
            f"the block {block} exceeds its limit of {most} threads, 64 in z",
        ),
        (_dim3(needed_block) == block, f"it needs a block of {_dim3(needed_block)}, not {block}"),
        (_dim3(needed_cluster) == cluster, f"it needs a cluster of {_dim3(needed_cluster)}, not {cluster}"),
        (math.prod(cluster) <= 16, f"the cluster {cluster} has more than 16 blocks"),
        (not any(np.mod(grid, cluster)), f"the grid {grid} is not a multiple of the cluster {cluster}"),
        (shared <= limit, f"it needs {shared} bytes of shared memory, and the limit is {limit}"),
        (code.frame_size <= MAX_LOCAL, f"it needs {code.frame_size} bytes of local memory; the limit is {MAX_LOCAL}"),
    ]
    return next((message for holds, message in rules if not holds), None)


def _pack(function: Function, params: Sequence[bytes]) -> tuple[Array, dict[Variable, int]]:
    if len(params) != len(function.parameters):
        raise ArgumentError(f"Kernel {function.name} takes {len(function.parameters)} parameters, not {len(params)}.")
    offsets, end = {}, 0
    for variable, value in zip(function.parameters, params, strict=True):
        if len(value) != variable.size:
            raise ArgumentError(f"The parameter {variable.name} has {variable.size} bytes, not {len(value)}.")
        offsets[variable] = align(end, variable.alignment)
        end = offsets[variable] + variable.size
    if end > _MAX_PARAMETER_BYTES:
        raise ArgumentError(
            f"Kernel {function.name} has {end} bytes of parameters; the limit is {_MAX_PARAMETER_BYTES}."
        )
    data = allocate(end)
    for offset, value in zip(offsets.values(), params, strict=True):
        data[offset : offset + len(value)] = np.frombuffer(value, np.uint8)
    return data, offsets
