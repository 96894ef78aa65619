"""A whole program as one CUDA kernel, with the recipe that launches it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from warpyard import core

from ..dtypes import int32
from ..program import Fact, Group, Instruction, Program, Var
from ..program.errors import blaming
from ..program.host import host_expression
from ..program.scalar import binary, is_pointer, wrap
from ..program.statements import Assign, If, InGroup, Jump, Loop, Statement
from .emitter import Emitter, Line
from .values import TYPEDEFS, ctype, parameter_type, string

_TENSOR_MAP = "struct __align__(64) TensorMap { u64 opaque[16]; };"


@dataclass(frozen=True)
class CudaKernel:
    entry: str
    source: str
    """For people: comments say which line of the script each part comes from."""
    marked_source: str
    """For the compiler: `#line` says the same."""
    launch: core.Launch
    guards: tuple[core.Guard, ...]
    notes: tuple[str, ...]


def generate(program: Program) -> CudaKernel:
    """Prints a program that has been through all the passes."""
    out = Emitter(program)
    parameters = _declare_parameters(out)
    for (result, rest), name in program.definitions.items():
        out.need(name, f"static __device__ __forceinline__ {result} {name}{rest}")
    _statements(out, program.body)
    out.where = program.where
    body = _opening(out) + out.opening + out.body
    assert program.blocks is not None
    with blaming(program.blocks_at):
        grid = core.dim3([host_expression(axis, program, "self.attrs.blocks") for axis in program.blocks])
    launch = core.Launch(
        grid,
        core.dim3(out.block_group.size),
        core.dim3(program.cluster),
        core.expr.wrap(program.shared_bytes),
        tuple(sorted(program.flags)),  # type: ignore[arg-type]
        tuple(recipe for _, recipe in parameters),
    )
    entry = re.sub(r"[^A-Za-z0-9]+", "_", f"tile_{program.name}").rstrip("_")
    head = "\n".join(
        [TYPEDEFS, *out.printer.definitions.values(), "", _signature(out, entry, [text for text, _ in parameters])]
    )
    return CudaKernel(
        entry,
        f"{head}\n{_for_people(body)}\n}}\n",
        f"{head}\n{_for_compiler(body)}\n}}\n",
        launch,
        tuple(program.guards),
        tuple(program.notes),
    )


def _declare_parameters(out: Emitter) -> list[tuple[str, core.Param]]:
    """The declaration of each parameter, and how the launcher makes it."""
    program, names = out.program, out.printer.names
    recipes: dict[Var, core.Param] = {}
    for var, argument in program.arguments.items():
        if is_pointer(var.dtype):
            recipes[var] = core.Pointer(argument)
        else:
            dtype = "float32" if var.dtype.name == "tfloat32" else var.dtype.name
            recipes[var] = core.Scalar(dtype, core.expr.argument(argument))
    recipes |= {var: core.Scalar(var.dtype.name, value) for var, value in program.computed.items()}
    declared = []
    for var, recipe in (recipes | program.parameters).items():
        name, held = out.printer.name(var), parameter_type(var.dtype)
        if isinstance(recipe, core.TensorMap):
            held, names[var] = f"const __grid_constant__ {out.need('TensorMap', _TENSOR_MAP)}", f"(char*)&{name}"
        elif not is_pointer(var.dtype) and var.dtype.nbits < 32:
            names[var] = f"({ctype(var.dtype)}){name}"
        declared.append((f"{held} {name}", recipe))
    for var in (*program.block_index, *program.grid_size):
        names[var] = f"(int){var.name}"
    return declared


def _opening(out: Emitter) -> list[Line]:
    rest, out.body = out.body, []
    out.line(f"const int {out.expr(out.block_thread)} = threadIdx.x;")
    if out.block_warp in out.printer.names:
        out.line(f"const int {out.expr(out.block_warp)} = __shfl_sync(0xffffffffu, threadIdx.x >> 5, 0);")
    if out.program.shared_bytes:
        out.need("shared_memory", "extern __shared__ __align__(1024) char shared_memory[];")
        out.line(f"const int {out.expr(out.shared_base)} = (int)__cvta_generic_to_shared(shared_memory);")
    lines, out.body = out.body, rest
    return lines


def _signature(out: Emitter, entry: str, declarations: list[str]) -> str:
    program = out.program
    resident = program.attributes.get("min_blocks_per_sm")
    bounds = f"__launch_bounds__({out.block_group.size}{f', {resident}' if resident else ''})"
    if "max_registers" in program.attributes:
        bounds = f"__maxnreg__({program.attributes['max_registers']})"
    if program.cluster != (1, 1, 1):
        bounds += f" __cluster_dims__{program.cluster}"
    parameters = ",".join(f"\n    {text}" for text in declarations)
    return f'extern "C" __global__ void {bounds} {entry}({parameters}) {{'


def _for_people(body: list[Line]) -> str:
    rows, last = [], None
    for depth, text, where in body:
        if where is not None and text != "}" and (where.file, where.line) != last:
            last = where.file, where.line
            remark = f"{os.path.basename(where.file)}:{where.line}: {where.text.strip()}"
            rows.append("  " * depth + "// " + " ".join(remark.split()).rstrip("\\ "))
        rows.append("  " * depth + text)
    return "\n".join(rows)


def _for_compiler(body: list[Line]) -> str:
    rows, file = [], None
    for _, text, where in body:
        if where is not None:
            name = re.sub(r'["\\\x00-\x1f]', "_", where.file)  # The assembler has no escapes for these.
            rows.append(f"#line {where.line}" + ("" if where.file == file else f" {string(name)}"))
            file = where.file
        rows.append(text)
    return "\n".join(rows)


def _statements(out: Emitter, body: list[Statement]) -> None:
    rivals: list[Group] = []
    for statement in body:
        out.where = statement.where
        with blaming(statement.where):
            if isinstance(statement, InGroup):
                _group(out, statement, rivals)
            else:
                rivals.clear()
                _statement(out, statement)


def _statement(out: Emitter, statement: Statement) -> None:
    if isinstance(statement, Instruction):
        for tile in statement.tiles:
            out.registers(tile)
        out.granted = out.program.scratch.get(statement)
        statement.emit(out)
    elif isinstance(statement, Assign):
        held = f"{ctype(statement.var.dtype)} " if statement.declares else ""
        out.line(f"{held}{out.expr(statement.var)} = {out.expr(statement.value)};")
    elif isinstance(statement, If):
        with out.block(f"if ({out.expr(statement.condition)})"):
            _statements(out, statement.then)
        if statement.otherwise:
            with out.block("else"):
                _statements(out, statement.otherwise)
    elif isinstance(statement, Loop):
        _loop(out, statement)
    else:
        assert isinstance(statement, Jump)
        out.line(f"{statement.keyword};")


def _loop(out: Emitter, loop: Loop) -> None:
    header = "while (true)"
    if loop.var is not None:
        assert loop.var.span is not None
        name, (start, stop, step) = out.expr(loop.var), map(out.expr, loop.var.span)
        stride = out.facts.of(loop.var.span[2])
        up, down = f"{name} < {stop}", f"{name} > {stop}"
        test = up if stride.low >= 0 else down if stride.high <= 0 else f"{step} > 0 ? {up} : {down}"
        if stride.low <= 0 <= stride.high:
            test = f"{step} != 0 && ({test})"
        advance, word = f"{name} += {step}", f"(u{loop.var.dtype.nbits})"
        if loop.may_overflow and min(stride.low, out.facts.of(loop.var).low) >= 0:
            # Without a sign the last step has room, and the C++ compiler can still count the turns.
            end = out.expr(binary("max", loop.var.span[1], 0))
            test = test.replace(up, f"{word}{name} < {word}{end}")
            advance = f"{name} = {word}{name} + {word}{step}"
        elif loop.may_overflow:  # Distances are exact without a sign.
            up, down = f"{word}{stop} - {word}{name} > {word}{step}", f"{word}{name} - {word}{stop} > -{word}{step}"
            room = up if stride.low >= 0 else down if stride.high <= 0 else f"({step} > 0 ? {up} : {down})"
            advance = f"{name} = {room} ? {name} + {step} : {stop}"
        header = f"for ({ctype(loop.var.dtype)} {name} = {start}; {test}; {advance})"
    if loop.unroll is not None:
        out.line("#pragma unroll" if loop.unroll == "all" else f"#pragma unroll {loop.unroll}")
    with out.block(header):
        _statements(out, loop.body)


def _membership(out: Emitter, inner: Group) -> str:
    outer = out.group
    if inner.elected and not outer.elected:
        return out.expr(out.elect())
    if inner[:2] == outer[:2]:
        return "true"
    number, unit = (out.block_warp, 32) if inner.whole_warps else (out.block_thread, 1)
    first, end = inner.begin // unit, (inner.begin + inner.size) // unit
    if end - first == 1:
        return out.expr(number == first)
    return out.expr(
        wrap(inner.begin == outer.begin or number >= first) & (end * unit == sum(outer[:2]) or number < end)
    )


def _group(out: Emitter, statement: InGroup, rivals: list[Group]) -> None:
    """`rivals` are the groups just before this one. An `else` tells the assembler that no warp runs two of them."""
    inner, saved = statement.inner, (out.group, out.thread)
    if not all(inner.whole_warps and other.whole_warps and inner.is_apart_from(other) for other in rivals):
        rivals.clear()
    header = f"{'else ' * bool(rivals)}if ({_membership(out, inner)})"
    rivals.append(inner)
    with out.block(header):
        out.group, out.thread = inner, wrap(0)
        if inner.size > 1:
            out.thread = Var("member", int32, fact=Fact(1, 0, inner.size - 1))
            out.define(out.thread, out.expr(out.block_thread - inner.begin))
        _statements(out, statement.body)
    out.group, out.thread = saved
