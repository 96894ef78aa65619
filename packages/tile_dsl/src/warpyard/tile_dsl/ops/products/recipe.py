"""What a product computes, as far as its kernel must know when it is compiled."""

from __future__ import annotations

from dataclasses import dataclass

from ...dtypes import DataType, float16, float32, int8, int32
from ..lowbit.packing import UNIT_COLUMNS, UNIT_ROWS, Encoding

ACTIVATIONS = ("silu", "gelu", "gelu_tanh", "clamped_silu")


@dataclass(frozen=True)
class Gate:
    """Turns each pair of outputs into activation(gate) * up. `limit` and `alpha` are those of "clamped_silu"."""

    activation: str
    interleaved: bool
    limit: float
    alpha: float


@dataclass(frozen=True)
class Recipe:
    encoding: Encoding | None
    """None for a plain array of `dtype`."""
    dtype: DataType
    has_bias: bool = False
    gate: Gate | None = None
    has_residual: bool = False
    experts: int = 0
    """0 for a single matrix."""
    starts_type: DataType = int32
    dependent: bool = True
    settled: bool = False
    """Whether the weights may be read before the previous kernel has ended."""
    height: int = 0
    """If not 0, there are at most so many tokens, and no more are fetched: TMA is slow to make up missing ones."""
    streams_out: bool = False
    """Whether TMA can store the result, and blocks have further tiles behind which to hide that."""
    one_scale: bool = False
    """Whether a row's scale is the same all along K. Only 8-bit activations have a use for knowing that."""

    @property
    def quantises(self) -> bool:
        return self.encoding is not None and self.encoding.activations is not None

    @property
    def operand_type(self) -> DataType:
        """What the tensor cores multiply."""
        return (self.encoding and self.encoding.activations) or self.dtype

    @property
    def partial_type(self) -> DataType:
        return int32 if self.operand_type == int8 else float32

    @property
    def fragment_columns(self) -> int:
        return 32 // self.operand_type.nbytes

    @property
    def scales_sums(self) -> bool:
        """Whether each group is summed apart and then scaled in float32, since its operands cannot hold the scale."""
        encoding = self.encoding
        if encoding is None or self.quantises:
            return self.quantises
        return self.dtype == float16 and (encoding.wide_scales or encoding.dtype.exponent_nbits == 5)

    @property
    def halves(self) -> int:
        """2 if a tile takes its rows from both halves of the weight, so that each thread has a gate and its up."""
        return 2 if self.gate is not None and not self.gate.interleaved else 1

    @property
    def unit_bytes(self) -> int:
        return UNIT_ROWS * UNIT_COLUMNS * self.dtype.nbytes if self.encoding is None else 4 * self.encoding.unit_words
