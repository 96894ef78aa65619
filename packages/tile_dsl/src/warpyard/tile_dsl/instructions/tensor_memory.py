"""Allocating Blackwell's tensor memory, and moving tiles to and from it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from ..codegen import Emitter
from ..codegen.transfers import operand_list
from ..layout import RegisterLayout, permute
from ..layout.tensor_memory import ATOMS, CELL_BITS, LANE_STEP, LANES, Holding
from ..program import (
    Effect,
    Group,
    Instruction,
    Layouts,
    Program,
    RegisterTensor,
    Scalar,
    ScriptError,
    Tensor,
    TMemoryTensor,
    Var,
    add,
    current,
    distribution,
)
from ..program.effects import MEMORY, ordering
from ..program.scalar import wrap

_FEWEST_COLUMNS = 32


class Tcgen05(Instruction):
    """Any instruction of the family."""

    repeatable = False
    cta_group: int | None = None
    """For those that name one. All of a kernel's must agree."""

    @property
    def tensors(self) -> list[TMemoryTensor]:
        return [each for each in self.inputs + self.outputs if isinstance(each, TMemoryTensor)]

    @property
    def uses(self) -> list[Var]:
        placing = [var for each in self.tensors if not self.creates(each) for var in each.variables]
        return super().uses + placing

    def request(self, program: Program) -> None:
        for each in self.tensors:
            view = each
            while isinstance(view, TMemoryTensor):
                if self.facts.divisor(view.first_element) * view.root.element_bits % CELL_BITS:
                    raise ScriptError(f"{view!r} may start inside a 32-bit cell; make its offset a multiple of one")
                if view.is_padded and view is not each:
                    raise ScriptError(
                        f"{view!r} holds the float16 result of a product, so it has no view of another type"
                    )
                view = view.root.origin


def allocated_columns(root: TMemoryTensor) -> int:
    return max(1 << (root.cells - 1).bit_length(), _FEWEST_COLUMNS)


def _in_first_warp(out: Emitter) -> Scalar:
    return wrap(out.group.size == 32 or out.block_warp == out.group.begin // 32)


class Allocate(Tcgen05):
    """The first warp has the address written to shared memory, where all threads read it after a barrier."""

    def __init__(self, root: TMemoryTensor) -> None:
        super().__init__([], [root])
        self.cta_group = root.cta_group

    @property
    def defines(self) -> Sequence[Var]:
        return (self.outputs[0].origin,)

    @property
    def also(self) -> Sequence[Effect]:
        return ordering("tensor", "shared")

    def creates(self, tensor: Tensor) -> bool:
        return True

    def synchronises(self) -> bool:
        return True

    def request(self, program: Program) -> None:
        self.word = program.reserve(4, 4)

    def emit(self, out: Emitter) -> None:
        word, opcode = out.shared_base + self.word, f"tcgen05.alloc.cta_group::{self.cta_group}.sync.aligned"
        with out.only_if(_in_first_warp(out)):
            out.asm(f"{opcode}.shared::cta.b32 [%0], {allocated_columns(self.outputs[0])};", inputs=[word])
        ThreadSyncFence("before").emit(out)
        out.sync()
        ThreadSyncFence("after").emit(out)
        out.asm("ld.shared.b32 %0, [%1];", [("=r", out.define(self.defines[0]))], [word])


class Deallocate(Tcgen05):
    def __init__(self, root: TMemoryTensor) -> None:
        super().__init__([], [root])
        self.cta_group = root.cta_group

    def emit(self, out: Emitter) -> None:
        root, opcode = self.outputs[0], f"tcgen05.dealloc.cta_group::{self.cta_group}.sync.aligned.b32"
        with out.only_if(_in_first_warp(out)):
            out.asm(f"{opcode} %0, {allocated_columns(root)};", inputs=[root.address()])


class Relinquish(Tcgen05):
    def __init__(self, cta_group: int) -> None:
        super().__init__()
        self.cta_group = cta_group

    @property
    def also(self) -> Sequence[Effect]:
        return ordering("tensor")

    def emit(self, out: Emitter) -> None:
        out.asm(f"tcgen05.relinquish_alloc_permit.cta_group::{self.cta_group}.sync.aligned;")


class Transfer(Tcgen05):
    """Between a tile and tensor memory, in one of `holdings`. If `turned`, the tile is the transpose."""

    priority = 8
    proxy = "async"
    operation: Literal["ld", "st"]

    def __init__(self, source: Tensor, result: Tensor, holdings: Sequence[Holding], turned: bool = False) -> None:
        super().__init__([source], [result])
        self._holdings, self.turned = tuple(holdings), turned

    def _layout(self, holding: Holding) -> RegisterLayout:
        return permute(holding.layout, [1, 0]) if self.turned else holding.layout

    def _holding(self) -> Holding:
        """One that leaves every element in the thread that has it, if any does."""
        held = self.tiles[0].layout
        alike = (each for each in self._holdings if held and distribution.same_threads(self._layout(each), held))
        return next(alike, self._holdings[0])

    def follow(self) -> Layouts:
        return None if self.tiles[0].layout is None else self.seed()

    def seed(self) -> Layouts:
        return [self._layout(self._holding())]

    def pieces(self, out: Emitter) -> Iterator[tuple[str, Scalar, list[int]]]:
        """For each instruction, its opcode, the address, and the words of the tile."""
        holding, tensor = self._holding(), self.tensors[0]
        part, quarter = divmod(out.block_warp - out.group.begin // 32, 4)
        band, column = divmod(part if holding.groups > 1 else 0, holding.column_parts)
        columns = holding.columns
        first = band * (holding.bands // holding.band_parts * columns) + column * (columns // holding.column_parts)
        start = out.let(tensor.address(first) + quarter * (32 * LANE_STEP), "cell")
        halves = f".{'un' * (self.operation == 'st')}pack::16b" * tensor.is_padded
        for lane, element, repeats, words in holding.pieces():
            opcode = f"tcgen05.{self.operation}.sync.aligned.{holding.atom.name}.x{repeats}{halves}.b32"
            yield opcode, start + (lane * LANE_STEP + element * tensor.root.element_bits // CELL_BITS), words


class LoadTensor(Transfer):
    operation = "ld"

    def emit(self, out: Emitter) -> None:
        registers = out.registers(self.outputs[0])
        for opcode, address, words in self.pieces(out):
            text = f"{opcode} {operand_list(0, len(words))}, [%{len(words)}];"
            out.asm(text, [registers.target(at, "=") for at in words], [address])


class StoreTensor(Transfer):
    operation = "st"

    def emit(self, out: Emitter) -> None:
        registers = out.registers(self.inputs[0])
        for opcode, address, words in self.pieces(out):
            out.asm(f"{opcode} [%0], {operand_list(1, len(words))};", inputs=[address, *map(registers.operand, words)])


class WaitForTransfers(Tcgen05):
    def __init__(self, operation: str) -> None:
        super().__init__()
        self.operation = operation

    @property
    def also(self) -> Sequence[Effect]:
        return ordering("tensor", proxy="async")

    def emit(self, out: Emitter) -> None:
        out.asm(f"tcgen05.wait::{self.operation}.sync.aligned;")


class ThreadSyncFence(Instruction):
    """On either `side` of a barrier, it makes that barrier order the work on tensor memory too."""

    repeatable = False

    def __init__(self, side: Literal["before", "after"]) -> None:
        super().__init__()
        self.side = side

    @property
    def also(self) -> Sequence[Effect]:
        return MEMORY

    def emit(self, out: Emitter) -> None:
        out.asm(f"tcgen05.fence::{self.side}_thread_sync;")


def alive(tensor: TMemoryTensor) -> TMemoryTensor:
    owner = tensor.owner
    if owner.freed_in is not None and owner.freed_in.open:
        raise ScriptError(f"{owner!r} is used after it was freed", owner.freed_at, current().where)
    if any(var.scope is not None and not var.scope.open for var in tensor.variables):
        raise ScriptError(f"{tensor!r} is used after the block that made it; make it before that block")
    return tensor


def holdings(tensor: TMemoryTensor, group: Group) -> list[Holding]:
    """The ways in which these threads can move the tensor. Inference takes the first."""
    if tensor.rank != 2 or CELL_BITS % tensor.dtype.nbits or tensor.dtype.kind == "bool":
        raise ScriptError(f"loads and stores need two axes, and numbers of up to 32 bits, not {tensor!r}")
    (rows, columns), first = tensor.shape, tensor.layout.lane_offset
    groups = group.size // LANES if rows == LANES else 1
    if group.size != rows * groups or group.begin % LANES != first:
        raise ScriptError(
            f"{tensor!r} lies in lanes {first} to {first + rows - 1}, so it needs {rows} threads that start {first} "
            f"after a multiple of 128, not {group.size} from thread {group.begin}"
        )
    ways = [Holding(atom, rows, columns, tensor.dtype.nbits, groups) for atom in ATOMS.values()]
    if not any(each.fits for each in ways):
        raise ScriptError(
            f"the rows of {tensor!r} are not {groups} equal runs of 32-bit cells, one for each warp group"
        )
    return [each for each in ways if each.fits]


def load_tensor(tensor: TMemoryTensor) -> RegisterTensor:
    ways = holdings(alive(tensor), current().group)
    return add(LoadTensor(tensor, RegisterTensor(tensor.dtype, tensor.shape), ways)).outputs[0]


def readers(tensor: TMemoryTensor, group: Group) -> Group:
    """The first threads of the group that reach the tensor's lanes; the group itself, if it has none."""
    found = Group(group.begin + (tensor.layout.lane_offset - group.begin) % LANES, tensor.shape[0])
    return found if group.covers(found) else group
