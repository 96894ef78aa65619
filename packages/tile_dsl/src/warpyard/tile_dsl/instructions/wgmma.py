"""Hopper's asynchronous matrix product, and the register budgets of the warp groups that run it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from .. import dtypes
from ..codegen import Emitter
from ..codegen.emitter import Operand
from ..codegen.transfers import operand_list
from ..layout import permute, wgmma_accumulator_layout, wgmma_operand_layout
from ..layout.descriptors import K_BYTES
from ..layout.mma import MMA_TYPE_NAMES
from ..program import (
    Const,
    Effect,
    Instruction,
    Layouts,
    RegisterTensor,
    ScriptError,
    SharedTensor,
    add,
    checks,
    current,
    distribution,
    instruction,
    namespace,
)
from ..program.effects import ordering
from ..program.pressure import WARP_GROUP
from ..program.scalar import cast, truth
from .matrix_operands import MatrixReader
from .ordering import ORDERED_BY, Commit, Ordering, pending_groups

_FAMILIES = {
    (dtypes.float16,): (dtypes.float32, dtypes.float16),
    (dtypes.bfloat16,): (dtypes.float32,),
    (dtypes.tfloat32,): (dtypes.float32,),
    (dtypes.float8_e4m3, dtypes.float8_e5m2): (dtypes.float32, dtypes.float16),
    (dtypes.int8, dtypes.uint8): (dtypes.int32,),
}
"""Operand types that may be mixed, and the accumulators for them."""


def multiplies(a: Any, b: Any, d: Any) -> bool:
    """Whether `wgmma` has an instruction for these element types."""
    return any(a in kinds and b in kinds and d in sums for kinds, sums in _FAMILIES.items())


def _warp_groups(what: str) -> int:
    if what != "register_budget" or not current().target.has_tensor_memory:
        checks.capability(90, what, "a")
    group = current().group
    if group.begin % WARP_GROUP or group.size % WARP_GROUP:
        raise ScriptError(
            f"{what} needs whole warp groups (128 threads from a multiple of 128), "
            f"but runs in {group.size} threads from thread {group.begin}"
        )
    return group.size // WARP_GROUP


class Mma(MatrixReader):
    """`b` is held as (N, K). Each warp group takes an equal run of the rows of `a` and `d`.

    If `turned`, the tile `d` is (N, M): the same registers under the transposed indices.
    """

    priority = 5
    has_result = False

    def __init__(
        self, a: Any, b: SharedTensor, d: RegisterTensor, accumulate: Any, groups: int, turned: bool = False
    ) -> None:
        super().__init__([a, b, d], [d])
        self.given_a, self.groups, self.accumulate = a, groups, truth(accumulate)
        self.turned = turned
        (m, k), n = a.shape, b.shape[0]
        self.depth = K_BYTES // a.dtype.nbytes
        if m % (64 * groups) or n % 8 or k % self.depth:
            raise ScriptError(
                f"wgmma of {a.dtype} on {groups} warp groups needs M, N and K to be multiples of {64 * groups}, 8 and "
                f"{self.depth}, not {m}, {n} and {k}"
            )
        integer = d.dtype == dtypes.int32
        self.width = max(w for w in range(8, 257, 8) if n % w == 0 and not (integer and w > 24 and w % 16))

    def follow(self) -> Layouts:
        a, b, d = self.inputs
        result = wgmma_accumulator_layout(a.shape[0], b.shape[0], self.groups)
        result = permute(result, [1, 0]) if self.turned else result
        held = d.layout or result
        if not distribution.same_threads(held, result) or held.slot_digits != result.slot_digits:
            reason = f"wgmma updates {d!r} in place, so its layout must be self.cuda.wgmma_accumulator_layout"
            raise ScriptError(reason, d.pinned_at, self.where)
        first = (
            [wgmma_operand_layout(a.shape[0], a.shape[1], a.dtype, self.groups)]
            if isinstance(a, RegisterTensor)
            else []
        )
        return [*first, result, result]

    def cut(self, view: SharedTensor) -> tuple[int, int]:
        return (self.groups, 64) if view is self.inputs[0] else (1, self.width)

    def emit(self, out: Emitter) -> None:
        a, b, d = self.inputs
        result, in_registers = out.registers(d), isinstance(a, RegisterTensor)
        b_at, b_transposed = self.descriptors(out, b)
        a_at, a_transposed = (None, None) if in_registers else self.descriptors(out, a)
        if in_registers and a is not self.given_a:  # A conversion has written them since the user's fence.
            _pin(out, [a])
            out.asm("wgmma.fence.sync.aligned;")
        types = ".".join(MMA_TYPE_NAMES[tensor.dtype] for tensor in (d, a, b))
        opcode = f"wgmma.mma_async.sync.aligned.m64n{self.width}k{self.depth}.{types}"
        tail = "" if d.dtype == dtypes.int32 else ", 1, 1"
        if a.dtype.nbits == 16:
            tail += f", {b_transposed}" if in_registers else f", {a_transposed}, {b_transposed}"
        words, steps, chunks = self.width * d.dtype.nbits // 64, a.shape[1] // self.depth, b.shape[0] // self.width
        inputs: list[Operand] = []

        def given(*operands: Operand) -> int:
            inputs.extend(operands)
            return result.words + len(inputs) - len(operands)

        texts, adds = [], str(int(bool(self.accumulate))) if isinstance(self.accumulate, Const) else "p"
        if adds == "p":
            texts.append(f".reg .pred p; setp.ne.b32 p, %{given(cast(self.accumulate, dtypes.int32))}, 0;")
        for step, band, chunk in itertools.product(range(steps), range(a.shape[0] // 64 // self.groups), range(chunks)):
            if a_at is None:
                held = (("r", out.registers(a).word(4 * (band * steps + step) + at)) for at in range(4))
                first = operand_list(given(*held), 4)
            else:
                first = f"%{given(a_at(64 * band, step * self.depth))}"
            second = f"%{given(b_at(chunk * self.width, step * self.depth))}"
            sums = operand_list((band * chunks + chunk) * words, words)
            texts.append(f"{opcode} {sums}, {first}, {second}, {1 if step else adds}{tail};")
        # One statement for all: the C++ compiler takes long over each that has so many operands.
        out.asm("{ " + "\\n".join(texts) + " }", [result.target(at) for at in range(result.words)], inputs)


def _pin(out: Emitter, tiles: Iterable[RegisterTensor]) -> None:
    """Keeps the compiler from moving reads and writes of the tiles across this point. It costs no instruction."""
    for registers in map(out.registers, dict.fromkeys(tiles)):
        out.asm("", [registers.target(at) for at in range(registers.words)])


class Renew(Instruction):
    """Writes a tile's registers with their own values, in a way that the assembler does not see through."""

    def __init__(self, tile: RegisterTensor, is_operand: bool) -> None:
        super().__init__([tile], [tile])
        self.step = 4 if is_operand else 1  # The four registers of a fragment stay or go together.

    def emit(self, out: Emitter) -> None:
        registers = out.registers(self.outputs[0])
        words = [out.temp("u32", registers.word(at)) for at in range(registers.words)]
        for word in words[:: self.step]:
            out.asm("prmt.b32 %0, %0, 0, 0x3210;", [("+r", word)])
        registers.set_words(words)


class Boundary(Ordering):
    """A fence or a wait, which the C++ compiler does not know to concern the registers of the products."""

    pinned: list[RegisterTensor] | None = None
    """Those registers. A pass finds them, unless they are given."""

    @property
    def also(self) -> Sequence[Effect]:
        return ORDERED_BY["products"]


class ProductFence(Boundary):
    def emit(self, out: Emitter) -> None:
        _pin(out, self.pinned or ())
        out.asm("wgmma.fence.sync.aligned;")


class WaitForProducts(Boundary):
    def __init__(self, pending: int) -> None:
        super().__init__()
        self.pending = pending

    def emit(self, out: Emitter) -> None:
        out.asm(f"wgmma.wait_group.sync.aligned {self.pending};")
        _pin(out, self.pinned or ())


@namespace("wgmma")
class Wgmma:
    """The order of use is `fence`, one or more `mma`, `commit_group`, `wait_group`."""

    def fence(self) -> None:
        """Makes the registers written so far ready for the products that follow."""
        _warp_groups("wgmma.fence")
        add(ProductFence())

    def mma(self, a: Any, b: SharedTensor, d: RegisterTensor, *, accumulate: Any = True) -> None:
        """Starts d += a b, or d = a b where `accumulate`, which may be a scalar, is false.

        `a` is a shared tensor or a tile. Shared 16-bit operands may have either axis contiguous, and others only K.
        """
        groups = _warp_groups("wgmma.mma")
        if not isinstance(a, RegisterTensor):
            checks.tensor(a, SharedTensor, "a, if not a tile,")
        checks.tensor(b, SharedTensor, "b")
        checks.tile(d, "d")
        if (a.rank, b.rank) != (2, 2) or a.shape[1] != b.shape[0] or d.shape != (a.shape[0], b.shape[1]):
            raise ScriptError(f"wgmma multiplies (M, K) by (K, N) into (M, N), not {a!r} by {b!r} into {d!r}")
        if not multiplies(a.dtype, b.dtype, d.dtype):
            known = "; ".join(
                f"{' or '.join(map(str, k))} into {' or '.join(map(str, s))}" for k, s in _FAMILIES.items()
            )
            raise ScriptError(f"wgmma cannot multiply {a.dtype} by {b.dtype} into {d.dtype}. It takes {known}")
        add(Mma(a, b.window([0, 0], [1, 0], b.shape[::-1]), d, accumulate, groups))

    def commit_group(self) -> None:
        """Closes a batch of products."""
        _warp_groups("wgmma.commit_group")
        add(Commit("products"))

    def wait_group(self, n: int, *, finished: Sequence[RegisterTensor] = ()) -> None:
        """Waits until at most the newest `n` batches are unfinished.

        `finished` names all the tiles of the batches that end here, `a` as well as `d`. Their registers are then not
        reused before this point, which matters when the next `a` is made while they run.
        """
        _warp_groups("wgmma.wait_group")
        add(WaitForProducts(pending_groups(n))).pinned = [checks.tile(each, "finished") for each in finished]


class RegisterBudget(Instruction):
    repeatable = False
    grows: bool
    """Whether the group has fewer than `count` until then, which a pass works out."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    @property
    def also(self) -> Sequence[Effect]:
        return ordering("registers")

    def emit(self, out: Emitter) -> None:
        out.asm(f"setmaxnreg.{'inc' if self.grows else 'dec'}.sync.aligned.u32 {self.count};")


@instruction
def register_budget(count: int) -> None:
    """Gives each thread of the group this many registers from here on, out of those that the block starts with."""
    _warp_groups("register_budget")
    count = checks.integer(count, "a register budget")
    if count % 8 or not 24 <= count <= 256:
        raise ScriptError(f"a register budget is a multiple of 8 from 24 to 256, not {count}")
    current().program.attributes.setdefault("min_blocks_per_sm", 1)
    add(RegisterBudget(count))
