"""The arguments of a call, laid out in one buffer so that a single copy makes all of them fresh.

Arrays whose bytes overlap share a block, which keeps their aliasing. A block keeps its strides, its gaps and its
address modulo 256, and lies between margins that no kernel may write. The expected outputs follow the blocks:

    | margin | x, and x[::2] | margin | out | margin | expected out |
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warpyard.core import Argument, ArraySpec
from warpyard.core.arrays import MAX_ALIGNMENT

from ...arrays import View
from ...devices.plan import StructValue

MARGIN = 1 << 16
MARGIN_BYTE = 0xFE
"""A huge number in most types, so that reading a margin shows too; not 0 or -1, which kernels often write."""


def moved(spec: ArraySpec, distance: int) -> ArraySpec:
    return ArraySpec(spec.shape, spec.dtype, spec.strides, spec.address + distance)


def _round_up(offset: int) -> int:
    return offset + -offset % MAX_ALIGNMENT


@dataclass(frozen=True)
class Operand:
    """An array argument, or an array that a struct points to."""

    spec: ArraySpec
    """Its address is an offset into the buffer."""
    access: str
    aliased: bool


@dataclass(frozen=True)
class Piece:
    """Bytes of the caller's that go at `offset`."""

    offset: int
    address: int
    nbytes: int
    owner: View


@dataclass(frozen=True)
class Layout:
    operands: dict[str, Operand]
    others: dict[str, Any]
    """The arguments that are not arrays."""
    pointers: list[tuple[str, int, str]]
    """The struct, the offset within it, and the operand, for each member that points to one."""
    expected: dict[str, ArraySpec]
    arguments_end: int
    nbytes: int

    def arguments(self, base: int) -> dict[str, Any]:
        """By name, for a buffer at `base`."""
        arrays = {name: moved(operand.spec, base) for name, operand in self.operands.items()}
        values = {**arrays, **self.others}
        for struct, offset, name in self.pointers:
            before = values[struct]
            after = StructValue(before[:offset] + arrays[name].address.to_bytes(8, "little") + before[offset + 8 :])
            after.views = (*getattr(before, "views", ()), arrays[name])
            values[struct] = after
        return values

    def describe(self, offset: int) -> str:
        """Where a byte that belongs to no output lies."""

        def distance(name: str) -> int:
            spec = self.operands[name].spec
            return max(spec.address + spec.span[0] - offset, offset - spec.address - spec.span[1] + 1, 0)

        name = min(self.operands, key=distance)
        spec = self.operands[name].spec
        if not distance(name):
            return f"into {name}, which is an input" if spec.contiguous else f"between the elements of {name}"
        return f"out of bounds, at byte {offset - spec.address} of {name}, which is {spec}"


def _members(argument: Argument, value: Any) -> Iterator[tuple[int, str, int, View | None]]:
    """Offset, name, address and array of each pointer in a struct."""
    views = {view.address: view for view in getattr(value, "views", ())}
    for member in argument.fields:
        for at in range(member.count if member.dtype == "pointer" else 0):
            offset = member.offset + 8 * at
            address = int.from_bytes(value[offset : offset + 8], "little")
            yield offset, f"{argument.name}.{member.name}" + f"[{at}]" * (member.count > 1), address, views.get(address)


def arrays_of(signature: Sequence[Argument], arguments: Mapping[str, Any]) -> dict[str, tuple[View, str]]:
    """Each operand's array and access."""
    found: dict[str, tuple[View, str]] = {}
    for argument in signature:
        if isinstance(value := arguments[argument.name], View):
            found[argument.name] = value, "r" if value.readonly else argument.access
        found |= {name: (view, "rw") for _, name, _, view in _members(argument, value) if view is not None}
    return found


def bare_addresses(signature: Sequence[Argument], arguments: Mapping[str, Any]) -> list[str]:
    """The arguments that point to memory of unknown extent, which only this process can reach."""
    return [
        argument.name
        for argument in signature
        if (argument.kind == "array" and isinstance(value := arguments[argument.name], int) and value)
        or any(address and view is None for _, _, address, view in _members(argument, arguments[argument.name]))
    ]


def lay_out(
    signature: Sequence[Argument], arguments: Mapping[str, Any], expected: Mapping[str, View]
) -> tuple[Layout, list[Piece]]:
    """`expected` arrays are contiguous, and have the element types of their operands."""
    arrays = arrays_of(signature, arguments)
    spans = {name: (view.address + view.span[0], view.address + view.span[1]) for name, (view, _) in arrays.items()}
    blocks: list[list[str]] = []
    for name in sorted(spans, key=spans.__getitem__):
        if blocks and spans[name][0] < max(spans[other][1] for other in blocks[-1]):
            blocks[-1].append(name)
        else:
            blocks.append([name])
    operands: dict[str, Operand] = {}
    pieces, end = [], MARGIN
    for block in blocks:
        low, high = spans[block[0]][0], max(spans[name][1] for name in block)
        start = end + low % MAX_ALIGNMENT
        pieces.append(Piece(start, low, high - low, arrays[block[0]][0]))
        operands |= {n: Operand(moved(arrays[n][0], start - low), arrays[n][1], len(block) > 1) for n in block}
        end = _round_up(start + high - low + MARGIN)
    arguments_end, answers = end, {}
    for name, view in expected.items():
        answers[name] = ArraySpec(operands[name].spec.shape, operands[name].spec.dtype, None, end)
        pieces.append(Piece(end, view.address, view.span[1], view))
        end = _round_up(end + view.span[1])
    others = {n: bytes(v) if isinstance(v, bytes) else v for n, v in arguments.items() if n not in operands}
    pointers = [
        (argument.name, offset, name)
        for argument in signature
        for offset, name, _, view in _members(argument, arguments[argument.name])
        if view is not None
    ]
    return Layout({name: operands[name] for name in arrays}, others, pointers, answers, arguments_end, end), pieces
