"""`self.atomic`: read-modify-write of shared and global memory, element by element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import dtypes
from ..codegen import Emitter, transfers
from ..codegen.exchange import stage, staged_bytes
from ..codegen.shared_access import SharedAccess
from ..codegen.values import from_bits, to_bits
from ..dtypes import DataType
from ..program import Code, Effect, GlobalTensor, RegisterTensor, ScriptError, SharedTensor, add, checks, namespace
from ..program.effects import MEMORY
from ..program.scalar import is_value
from .elementwise import as_integers, converted, register_tensor
from .scatter import ByElement

_INTEGERS = {dtypes.int32: "s32", dtypes.uint32: "u32", dtypes.int64: "s64", dtypes.uint64: "u64"}
_WORDS = {dtype: f"b{dtype.nbits}" for dtype in _INTEGERS}
_SUMS = {
    **{dtype: f"u{dtype.nbits}" for dtype in _INTEGERS},
    **{dtypes.float32: "f32", dtypes.float64: "f64", dtypes.float16: "noftz.f16", dtypes.bfloat16: "noftz.bf16"},
}
_EXTREMES = {**_INTEGERS, dtypes.float32: "s32", dtypes.float64: "s64"}
_SWAPS = {**_WORDS, dtypes.float32: "b32", dtypes.float64: "b64"}
_TYPES: dict[str, dict[DataType, str]] = {
    **{"add": _SUMS, "sub": _SUMS, "min": _EXTREMES, "max": _EXTREMES, "exch": _SWAPS, "cas": _SWAPS},
    **{"and": _WORDS, "or": _WORDS, "xor": _WORDS},
}
_EFFECTS = {
    **{"add": "adds `values`", "sub": "subtracts `values`", "exch": "stores `values`"},
    **{"min": "keeps the lesser of it and `values`", "max": "keeps the greater of it and `values`"},
    **{op: f"applies a bitwise {op} with `values`" for op in ("and", "or", "xor")},
    "cas": "stores `values` if it equals `compare`",
}
_SPACES: dict[str, tuple[Any, str]] = {"shared": (SharedTensor, "cta"), "global": (GlobalTensor, "gpu")}


class Atomic(ByElement):
    op: str
    sem: str
    scope: str

    def variants(self, bits: str) -> list[tuple[str, Any]]:
        """Each instruction to issue for an operand with these bits, and when it applies.

        Floats have no minimum or maximum. As integers, their bits sort like the values when the sign is clear and the
        other way round when it is set.
        """
        dtype = self.memory.dtype
        op, suffix = self.op.replace("sub", "add"), _TYPES[self.op][dtype]
        if op not in ("min", "max") or not dtype.is_float():
            return [(f"{op}.{suffix}", True)]
        negative = Code(f"{bits} >> {dtype.nbits - 1} != 0", dtypes.boolean)
        return [(f"{op}.{suffix}", ~negative), (f"{'max' if op == 'min' else 'min'}.u{dtype.nbits}", negative)]

    def has_copies(self) -> bool:
        """Whether several threads hold each element. One of them applies it, and tells the others what was there."""
        tile = self.tiles[0]
        return tile.layout.local_size * self.group.size > tile.size

    @property
    def also(self) -> Sequence[Effect]:
        return () if self.sem == "relaxed" else MEMORY

    def scratch_bytes(self) -> int:
        return staged_bytes(self.tiles[-1]) if self.has_copies() and self.is_read() else 0

    def is_read(self) -> bool:
        """Whether anything uses the previous values."""
        return any(tile.users != [self] or tile.storage is not tile for tile in self.outputs[1:])

    def emit(self, out: Emitter) -> None:
        dtype, results = self.memory.dtype, [t for t in self.outputs if isinstance(t, RegisterTensor)]
        held, letter = f"u{dtype.nbits}", {16: "h", 32: "r", 64: "l"}[dtype.nbits]
        operands = [out.registers(tile) for tile in self.inputs[1 : 3 if self.op == "cas" else 2]]
        unread = not self.is_read()
        silent = unread and self.op not in ("exch", "cas") and self.sem in ("relaxed", "release")
        space = "global" if isinstance(self.memory, GlobalTensor) else "shared"
        opcode = f"{'red' if silent else 'atom'}.{self.sem}.{self.scope}.{space}"
        arguments = "[%0], %1" if silent else "%0, [%1], %2, %3" if self.op == "cas" else "%0, [%1], %2"
        taking_part, previous = self.is_first_copy(out) if self.has_copies() else True, []
        for slot, (base, offset, inside) in enumerate(self.places(out)):
            values = [Code(registers.get(slot), dtype) for registers in operands]
            texts = [out.expr(-value if self.op == "sub" else value) for value in values]
            bits = [(letter, out.temp(held, f"({held}){to_bits(dtype, text)}")) for text in texts]
            address = out.let(transfers.moved(base, offset * dtype.nbytes), "address")
            written = [] if silent else [("+" + letter, out.temp(held, "0", "old"))]
            for operation, applies in self.variants(bits[-1][1]):
                text = f"{opcode}.{operation} {arguments};"
                transfers.guarded(out, text, written, [address, *bits], inside & taking_part & applies)
            previous += [from_bits(dtype, name) for _, name in written]
        if previous:
            registers, layout = out.registers(results[0]), results[0].layout
            registers.set(previous)
            if self.has_copies() and not unread:
                (staged,) = stage(out, [(registers, layout, layout)])
                SharedAccess(out.facts, staged, layout).load(out, registers)


def _apply(
    space: str,
    op: str,
    dst: Any,
    operands: list[Any],
    dim: Any = None,
    indices: Any = None,
    /,
    *,
    sem: str = "relaxed",
    scope: str | None = None,
    output: Any = None,
    once: bool = False,
) -> RegisterTensor:
    kind, default_scope = _SPACES[space]
    memory = checks.tensor(dst, kind, "dst")
    shape = memory.shape if indices is None else indices.shape
    filled = [register_tensor(dtype=memory.dtype, shape=shape, init=x) if is_value(x) else x for x in operands]
    tiles = [converted(checks.tile(operand, "an operand of an atomic"), memory) for operand in filled]
    if memory.dtype not in _TYPES[op]:
        raise ScriptError(f"atomic {op} works on {', '.join(map(str, _TYPES[op]))}, not on {memory.dtype}")
    if memory.dtype == dtypes.bfloat16 or scope == "cluster":
        checks.capability(90, "an atomic on bfloat16 or with cluster scope")
    result = checks.result(output, memory.dtype, tiles[0].shape)
    atomic = Atomic(memory, dim, as_integers(indices), [memory, *tiles], [memory, result])
    atomic.op = op
    atomic.sem = checks.choice(sem, ("relaxed", "acquire", "release", "acq_rel"), "sem")
    atomic.scope = checks.choice(scope or default_scope, ("cta", "cluster", "gpu", "sys"), "scope")
    add(atomic)
    return result


def _methods(space: str, op: str) -> dict[str, Callable[..., Any]]:
    def in_place(dst: Any, values: Any, **options: Any) -> Any:
        return _apply(space, op, dst, [values], **options)

    def swap(dst: Any, compare: Any, values: Any, **options: Any) -> Any:
        return _apply(space, op, dst, [compare, values], **options)

    def scatter(dst: Any, *, dim: int, indices: Any, values: Any, **options: Any) -> Any:
        return _apply(space, op, dst, [values], dim, checks.tile(indices, "indices"), **options)

    effect = f"{_EFFECTS[op]}, and returns the values that were there."
    in_place.__doc__ = swap.__doc__ = f"For each element of the {space} tensor `dst`, {effect}"
    scatter.__doc__ = f"At the places that `store_{space}_scatter` would write, duplicates included, {effect}"
    return {f"{space}_cas": swap} if op == "cas" else {f"{space}_{op}": in_place, f"{space}_scatter_{op}": scatter}


@namespace("atomic")
class Atomics:
    """`{shared,global}_[scatter_]OP`. Each takes `sem`, `scope` and `output`, and returns the previous values.

    Each element is applied once, however many threads hold it. `once=` is accepted, and changes nothing.
    """

    def __init__(self) -> None:
        for space in _SPACES:
            for op in _TYPES:
                vars(self).update(_methods(space, op))
