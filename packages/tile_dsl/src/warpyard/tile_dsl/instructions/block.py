"""The block: its place in the grid, its thread groups and loops, and promises about its arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from warpyard import core
from warpyard.core import Guard, expr

from ..codegen import Emitter
from ..dtypes import int32, uint32, uint64
from ..program import (
    Code,
    Const,
    Dim3,
    Fact,
    Group,
    Instruction,
    Program,
    Scalar,
    ScriptError,
    Var,
    add,
    attribute,
    checks,
    current,
    instruction,
)
from ..program.host import NotOnHostError, host_value
from ..program.scalar import cast, constant, index, is_integral, limits, select, wrap
from .ordering import Ordering

MAX_STAGES = 32


@attribute
def blockIdx() -> Dim3:
    """This block's place in the grid, as `.x`, `.y` and `.z`."""
    return current().program.block_index


@attribute
def gridDim() -> Dim3:
    """How many blocks the grid has along `.x`, `.y` and `.z`."""
    return current().program.grid_size


@attribute
def multiprocessors() -> Scalar:
    """How many the device has. It is passed at launch, so that one artifact suits every card."""
    computed = current().program.computed
    for var in computed:
        if var.name == "multiprocessors":
            return var
    var = Var("multiprocessors", int32, fact=Fact(1, 1, 1 << 16))
    computed[var] = expr.device_attribute("MULTIPROCESSOR_COUNT")
    return var


@attribute
def compute_capability() -> tuple[int, int]:
    """That of the target, such as (9, 0). It is a constant."""
    return current().target.capability


@attribute
def current_thread_begin() -> int:
    """The first thread of the current group, counted within the block."""
    return current().group.begin


@attribute
def current_thread_end() -> int:
    """One past the last thread of the current group."""
    return current().group.begin + current().group.size


@attribute
def current_num_threads() -> int:
    """The size of the current group."""
    return current().group.size


@instruction
def thread_group(thread_begin: int, num_threads: int) -> Group:
    """For `with`: only these threads, counted within the enclosing group, run the body."""
    outer = current().group
    begin, size = checks.integer(thread_begin, "a group's start"), checks.integer(num_threads, "a group's size")
    if begin < 0 or size < 1 or begin + size > outer.size:
        raise ScriptError(f"threads {begin} to {begin + size} do not lie within the enclosing group of {outer.size}")
    return Group(outer.begin + begin, size, outer.elected)


@instruction
def warp_group(warp_begin: int, num_warps: int) -> Group:
    """A `thread_group` of whole warps."""
    return thread_group(32 * warp_begin, 32 * num_warps)


@instruction
def single_warp(warp: int = 0) -> Group:
    """A `thread_group` of one warp."""
    return warp_group(warp, 1)


@instruction
def single_thread(thread: int = -1) -> Group:
    """A `thread_group` of one thread; by default, whichever the hardware picks in the first warp."""
    if checks.integer(thread, "thread") == -1:
        return Group(current().group.begin, 1, elected=True)
    return thread_group(thread, 1)


class GroupIndex(Instruction):
    repeatable = False

    def __init__(self, var: Var, size: int) -> None:
        super().__init__()
        self.var, self.size = var, size

    @property
    def defines(self) -> Sequence[Var]:
        return (self.var,)

    def emit(self, out: Emitter) -> None:
        by_warp = self.size % 32 == 0 and out.group.whole_warps
        number = (out.block_warp - out.group.begin // 32) // (self.size // 32) if by_warp else out.thread // self.size
        out.define(self.var, out.expr(number))


@instruction
def group_index(num_threads: int) -> Scalar:
    """Which run of `num_threads` threads this is, within the current group: a scalar that differs between them."""
    size, threads = checks.integer(num_threads, "num_threads"), current().group.size
    if size < 1 or threads % size:
        raise ScriptError(f"{size} does not divide the group's {threads} threads")
    return add(GroupIndex(Var("part", int32, fact=Fact(1, 0, threads // size - 1)), size)).var


class Sync(Ordering):
    def synchronises(self) -> bool:
        return True

    def emit(self, out: Emitter) -> None:
        out.sync()


class ZeroCounters(Ordering):
    """Those that stand in for the hardware's barriers."""

    def __init__(self, starts: list[int]) -> None:
        super().__init__()
        self.starts = starts

    def emit(self, out: Emitter) -> None:
        with out.only_if(out.thread == 0):
            for start in self.starts:
                out.asm("st.shared.u32 [%0], 0;", inputs=[out.shared_base + start])


@instruction
def sync() -> None:
    """A barrier for the current group: each thread waits for the others, and then sees what they have stored."""
    add(Sync())


@dataclass(frozen=True)
class Range:
    """The bounds of a loop that runs on the device."""

    start: Any
    stop: Any
    step: Any
    unroll: int | str | None = None
    stages: int | str | None = None

    def __iter__(self) -> Any:
        return iter(static_range(self.start, self.stop, self.step))

    def __reversed__(self) -> Any:
        """Constant bounds are unrolled, as those of Python's own range are."""
        if not any(isinstance(constant(bound), Scalar) for bound in (self.start, self.stop, self.step)):
            return reversed(list(self))
        last = self.start + (self.stop - self.start - _sign(self.step)) // self.step * self.step
        return Range(last, self.start - _sign(self.step), -self.step, self.unroll, self.stages)


def _sign(value: Any) -> Any:
    return select(value > 0, 1, -1)


@instruction
def range_(
    start: Any,
    end: Any = None,
    step: Any = None,
    /,
    *,
    unroll: int | str | None = None,
    stages: int | str | None = None,
) -> Range:
    """A loop that runs on the device, as one over `range` does. `unroll` is a number of turns, or "all".

    With `stages`, a number or "auto", the loop is pipelined: its `load_global`s run ahead through that many
    buffers in shared memory, and its dots use the target's fastest instruction. The variant's `notes` say how.
    """
    if unroll is not None and unroll != "all" and (not isinstance(unroll, int) or unroll < 1):
        raise ScriptError(f"unroll must be 'all' or a positive integer, not {unroll!r}")
    if stages is not None and not (isinstance(stages, str) and stages == "auto"):
        if isinstance(stages, str) or not 1 <= (stages := checks.integer(stages, "stages")) <= MAX_STAGES:
            raise ScriptError(f"stages must be 'auto' or from 1 to {MAX_STAGES}, not {stages!r}")
    if not isinstance(constant(step), Scalar) and constant(step) == 0:
        raise ScriptError("the step of a range must not be zero")
    bounds = 0 if end is None else start, start if end is None else end, 1 if step is None else step
    return Range(*bounds, unroll, stages)


@instruction
def static_range(*bounds: int) -> list[int]:
    """A loop over this is unrolled as it is translated, and its variable is a constant."""
    steps = range(*(checks.integer(bound, "a bound of an unrolled loop") for bound in bounds))
    if len(steps) > 4096:
        raise ScriptError(f"a loop of {len(steps)} steps is too long to unroll; the limit is 4096")
    return list(steps)


@instruction
def static_assert(cond: Any, msg: str = "") -> None:
    """Refuses this schedule unless the constant `cond` holds."""
    if isinstance(constant(cond), Scalar):
        raise ScriptError("the condition of static_assert must be a constant")
    if not cond:
        raise ScriptError(f"static assertion failed: {msg}" if msg else "static assertion failed")


def _plain(value: Scalar) -> Scalar:
    while (isinstance(value, Var) and len(value.values) == 1) or (value.op == "cast" and is_integral(value.dtype)):
        value = value.values[0] if isinstance(value, Var) else value.args[0]
    return value


@instruction
def assume(cond: Any) -> None:
    """Promises `p % c == 0`. The launcher checks it."""
    test, program = _plain(wrap(cond)), current().program
    if isinstance(test, Const):
        if not test.value:
            raise ScriptError("this assumption is false")
        return
    if test.op == "and":
        for part in test.args:
            assume(part)
        return
    remainder, zero = sorted(map(_plain, test.args), key=lambda x: x.op != "mod") if test.op == "eq" else (test, test)
    if remainder.op == "mod" and isinstance(zero, Const) and zero.value == 0:
        var, divisor = map(_plain, remainder.args)
        if isinstance(var, Var) and var in program.arguments and isinstance(divisor, Const) and divisor.value > 0:
            known, name = var.fact or Fact(1, *limits(var.dtype)), program.arguments[var]
            var.fact = known._replace(divisor=math.lcm(known.divisor, divisor.value))
            message = f"the kernel assumes that {name} is a multiple of {divisor.value}"
            program.guards.append(Guard(expr.argument(name) % divisor.value == 0, message))
            return
    raise ScriptError("assume takes `p % c == 0` for an integer parameter p and a constant c, or an `and` of those")


class _FastDivide(Instruction):
    """With 2^s the least power of two that is at least b, a // b = a * ceil(2^(31 + s) / b) >> (31 + s)."""

    def __init__(self, quotient: Var, a: Scalar, b: Scalar) -> None:
        super().__init__()
        self.quotient, self.a, self.b = quotient, a, b
        self.reciprocal: Var | None = None

    @property
    def defines(self) -> Sequence[Var]:
        return (self.quotient,)

    def request(self, program: Program) -> None:
        try:
            divisor = expr.maximum(host_value(self.b, program, "the divisor", {}), 1)
        except NotOnHostError:
            return
        self.reciprocal, power = Var("reciprocal", uint32), expr.next_power_of_2(divisor)
        program.parameters[self.reciprocal] = core.Scalar("uint32", expr.div_ceil(power * 2**31, divisor))

    def emit(self, out: Emitter) -> None:
        if self.reciprocal is None:
            out.define(self.quotient, out.expr(cast(cast(self.a, uint32) // cast(self.b, uint32), int32)))
            return
        product = cast(cast(self.a, uint32), uint64) * cast(self.reciprocal, uint64)
        out.define(self.quotient, out.expr(cast(product >> Code("63 - __clz({0} - 1)", int32, self.b), int32)))


@instruction
def fast_divmod(a: Any, b: Any) -> tuple[Scalar, Scalar]:
    """`divmod` for 0 <= a and 0 < b below 2^31. If `b` follows from the arguments, it takes one multiplication."""
    top, bottom = cast(index(a, "a"), int32), cast(index(b, "b"), int32)
    if isinstance(bottom, Const):
        return divmod(top, bottom)
    quotient = add(_FastDivide(Var("quotient", int32, fact=Fact(1, 0, 2**31 - 1)), top, bottom)).quotient
    return quotient, current().snapshot(top - quotient * bottom)


def precomputed(count: Any) -> Any:
    """Has the launcher work out a `count` that follows from the arguments. It must not stand in a loop."""
    program, var = current().program, Var("precomputed", int32, fact=Fact(1, 0, 2**31 - 1))
    try:
        program.computed[var] = host_value(count, program, "the count", {})
    except NotOnHostError:
        return count
    return var


@instruction
def _snapshot(values: list[Any]) -> list[Any]:
    return [current().snapshot(value) for value in values]
