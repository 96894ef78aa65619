"""Gated activations, and a kernel that applies one where a product's epilogue cannot."""

# mypy: disable-error-code="valid-type, operator"

import math

from ...dtypes import DataType, float32, int32, void_p
from ...program import RegisterTensor
from ...surface import Class, Script
from ...utils import cdiv
from .recipe import Gate

_SPAN = 1024


class Gating(Class):
    def __init__(self, gate: Gate):
        self.gate = gate

    def apply(self, gates: RegisterTensor, ups: RegisterTensor) -> RegisterTensor:
        """On float32 tiles."""
        name, limit = self.gate.activation, self.gate.limit
        if name == "gelu":
            return (self.erf(gates * math.sqrt(0.5)) + 1.0) * 0.5 * gates * ups
        if name == "clamped_silu":
            capped = self.where(gates > limit, limit, gates)  # Unlike `minimum`, this keeps a NaN.
            clipped = self.where(ups > limit, limit, self.where(ups < -limit, -limit, ups))
            return self.times_sigmoid(capped, capped * self.gate.alpha) * (clipped + 1.0)
        if name == "gelu_tanh":
            return self.times_sigmoid(gates, (gates * gates * 0.044715 + 1.0) * gates * math.sqrt(8 / math.pi)) * ups
        return self.times_sigmoid(gates, gates) * ups

    def times_sigmoid(self, factor: RegisterTensor, of: RegisterTensor) -> RegisterTensor:
        return factor / (self.exp(-of) + 1.0)


class GateHalves(Script):
    """For a packed weight whose halves meet inside a unit. `both` has the gates of a row and then its ups."""

    do_not_specialise = ("m",)

    def __init__(self, dtype: DataType, gate: Gate, has_residual: bool) -> None:
        super().__init__()
        self.dtype, self.gate, self.has_residual = dtype, gate, has_residual

    def __call__(self, both: void_p, residual: void_p, out: void_p, m: int32, n: int32) -> None:
        self.attrs.blocks, self.attrs.warps = [m, cdiv(n, _SPAN)], 4
        row, column = self.blockIdx.x, self.blockIdx.y * _SPAN
        halves = self.global_view(both, dtype=self.dtype, shape=[m, 2, n])
        gates, ups = [self.load_global(halves, offsets=[row, at, column], shape=[_SPAN], dims=[2]) for at in (0, 1)]
        result = Gating(self.gate).apply(gates.to(float32), ups.to(float32))
        if self.has_residual:
            added = self.global_view(residual, dtype=self.dtype, shape=[m, n])
            result += self.load_global(added, offsets=[row, column], shape=[_SPAN], dims=[1]).to(float32)
        results = self.global_view(out, dtype=self.dtype, shape=[m, n])
        self.store_global(results, result.to(self.dtype), offsets=[row, column], dims=[1])
