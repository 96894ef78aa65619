"""The work that one thread hands to Blackwell's tensor core: products, copies to tensor memory, and commits."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from warpyard.core import Target

from .. import dtypes
from ..codegen import Emitter
from ..dtypes import DataType
from ..layout.descriptors import K_BYTES
from ..layout.tensor_memory import LANES
from ..program import Effect, Program, ScriptError, SharedTensor, TMemoryTensor
from ..program.effects import ordering
from ..program.scalar import cast, truth, wrap
from .matrix_operands import MatrixReader
from .mbarrier import family_of, integer_operand
from .tensor_memory import Tcgen05

MAX_WIDTH = 256


class Kind(NamedTuple):
    """Operand types that may be mixed, and the results for them, each with its code in the instruction descriptor."""

    name: str
    operands: dict[DataType, int]
    results: dict[DataType, int]


KINDS = (
    Kind("f16", {dtypes.float16: 0}, {dtypes.float32: 1, dtypes.float16: 0}),
    Kind("f16", {dtypes.bfloat16: 1}, {dtypes.float32: 1}),
    Kind("tf32", {dtypes.tfloat32: 2}, {dtypes.float32: 1}),
    Kind("f8f6f4", {dtypes.float8_e4m3: 0, dtypes.float8_e5m2: 1}, {dtypes.float32: 1, dtypes.float16: 0}),
    Kind("i8", {dtypes.uint8: 0, dtypes.int8: 1}, {dtypes.int32: 2}),
)


def kinds_on(target: Target) -> list[Kind]:
    """sm_103a has no integer products."""
    return [kind for kind in KINDS if kind.name != "i8" or target.number == 100]


def kind_of(a: DataType, b: DataType, d: DataType, target: Target) -> Kind | None:
    return next((x for x in kinds_on(target) if a in x.operands and b in x.operands and d in x.results), None)


class TensorCoreWork(MatrixReader, Tcgen05):
    has_result = False
    version = 1

    def require_packed(self, tensor: Any) -> None:
        if isinstance(tensor, TMemoryTensor) and tensor.is_padded:
            raise ScriptError(f"{tensor!r} holds the float16 result of a product elsewhere; use another tensor here")


class TensorMma(TensorCoreWork):
    """`b` is held as (N, K). More rows than `band` make several products, which lie side by side in `d`.

    The same goes for an `a` in tensor memory.
    """

    transposes = (1, 2)

    def __init__(
        self, a: Any, b: SharedTensor, d: TMemoryTensor, accumulate: Any, kind: Kind, cta_group: int, band: int = LANES
    ) -> None:
        super().__init__([a, b, d], [d])
        self.accumulate, self._kind, self.cta_group, self.band = truth(accumulate), kind, cta_group, band
        self.columns = columns = b.shape[0] * cta_group
        widths = (width for width in range(16, MAX_WIDTH + 1, 16) if columns % width == 0)
        self.width = max(widths, default=8)

    def cut(self, view: SharedTensor) -> tuple[int, int]:
        assert self.cta_group is not None
        return 1, self.band if view is self.inputs[0] else self.width // self.cta_group

    def request(self, program: Program) -> None:
        super().request(program)
        self.require_packed(self.inputs[0])

    def instruction_descriptor(self, a_transposed: int, b_transposed: int) -> int:
        assert self.cta_group is not None
        a, b, d = (tensor.dtype for tensor in self.inputs)
        types = self._kind.results[d] << 4 | self._kind.operands[a] << 7 | self._kind.operands[b] << 10
        shape = self.width // 8 << 17 | self.band * self.cta_group // 16 << 24
        return types | a_transposed << 15 | b_transposed << 16 | shape

    def emit(self, out: Emitter) -> None:
        a, b, d = self.inputs
        k, opcode = b.shape[1], f"tcgen05.mma.cta_group::{self.cta_group}.kind::{self._kind.name}"
        steps, bands = range(0, k, K_BYTES // b.dtype.nbytes), range(d.shape[1] // self.columns)
        with out.only_if(out.elect()):
            b_at, b_transposed = self.descriptors(out, b)
            a_at, a_transposed = self.descriptors(out, a) if isinstance(a, SharedTensor) else (None, 0)
            descriptor = self.instruction_descriptor(a_transposed, b_transposed)
            text = f"{opcode} [%0], {'%1' if a_at else '[%1]'}, %2, %3, p;"
            for step, band, column in itertools.product(steps, bands, range(0, self.columns, self.width)):
                first = a_at(band * self.band, step) if a_at else a.address(band * k + step)
                adds = cast(wrap(True) if step else self.accumulate, dtypes.int32)
                operands = [d.address(band * self.columns + column), first, b_at(column, step), descriptor, adds]
                out.asm(f"{{ .reg .pred p; setp.ne.b32 p, %4, 0; {text} }}", inputs=operands)


class CopyToTensor(TensorCoreWork):
    transposes = ()

    def __init__(self, source: SharedTensor, result: TMemoryTensor) -> None:
        super().__init__([source], [result])
        self.cta_group = result.owner.cta_group

    def cut(self, view: SharedTensor) -> tuple[int, int]:
        return 1, LANES

    def request(self, program: Program) -> None:
        super().request(program)
        self.require_packed(self.outputs[0])

    def emit(self, out: Emitter) -> None:
        source, result = self.inputs[0], self.outputs[0]
        with out.only_if(out.elect()):
            at, _ = self.descriptors(out, source)
            for column in range(0, source.shape[1], K_BYTES // source.dtype.nbytes):
                text = f"tcgen05.cp.cta_group::{self.cta_group}.128x256b [%0], %1;"
                out.asm(text, inputs=[result.address(column), at(0, column)])


class CommitTensorWork(Tcgen05):
    """It must come from the thread that issued the work, which is so because a warp always elects the same."""

    def __init__(self, barrier: Any, cta_group: int, mask: Any = None) -> None:
        super().__init__()
        self.barrier, self.family, self.cta_group = integer_operand(barrier, "mbarrier"), family_of(barrier), cta_group
        self.mask = None if mask is None else integer_operand(mask, "multicast_mask")

    @property
    def also(self) -> Sequence[Effect]:
        return (Effect("writes", "barriers", self.family, "async"), *ordering("shared", "tensor", proxy="async"))

    def emit(self, out: Emitter) -> None:
        opcode = f"tcgen05.commit.cta_group::{self.cta_group}.mbarrier::arrive::one.shared::cluster"
        with out.only_if(out.elect()):
            if self.mask is None:
                out.asm(f"{opcode}.b64 [%0];", inputs=[self.barrier])
            else:
                mask = "h", f"(u16){out.expr(self.mask)}"
                out.asm(f"{opcode}.multicast::cluster.b64 [%0], %1;", inputs=[self.barrier, mask])
