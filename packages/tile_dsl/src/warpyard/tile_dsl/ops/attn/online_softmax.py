"""A softmax that sees its rows one block at a time. Every attention kernel uses this one."""

# mypy: disable-error-code="valid-type, operator"

import math
from typing import Any

from ...dtypes import float32
from ...program import RegisterTensor
from ...surface import Class

LOG2_E = math.log2(math.e)
_LOWEST = float(float32.min_value)
_COARSE = 2.0**27


class Logits(Class):
    """A logit, in units of log 2, is `scale` times `of(score)`. A soft cap of c makes it c tanh(logit / c)."""

    def __init__(self, capped: bool, scale: float32, softcap: float32):
        self.capped = capped
        self.inner = scale / softcap if capped else 1.0
        self.scale = (softcap if capped else scale) * LOG2_E

    def of(self, scores: RegisterTensor) -> RegisterTensor:
        if self.capped:
            return self.inline_ptx("tanh.approx.f32 $0, $1;", [scores * self.inner], dtype=float32)
        return scores


class OnlineSoftmax(Class):
    """The running maximum and sum of each row of scores, which are laid out as tensor cores leave them.

    A weight is 2^(score x rate - level), in one multiply-add, where the level is the peak's product, rounded. That
    rounding is a factor common to the row, and cancels. Past 2^27 the factor could overflow, so the rate becomes the
    next power of two, whose products are exact. Scores there lie so far apart that only the peak has weight anyway.
    """

    def __init__(self, rows: int, scale: float32, holders: int = 4):
        """`holders` threads share a row, four in each warp. Each keeps a sum of its own, until the end."""
        self.rows, self.scale, self.holders = rows, scale, holders
        rounding_up = "{ .reg .b32 t; mov.b32 t, $1; add.u32 t, t, 0x7fffff; and.b32 $0, t, 0x7f800000; }"
        self.exact_scale = self.inline_ptx(rounding_up, [scale], dtype=float32)
        self.peak = self.register_tensor(dtype=float32, shape=[rows, 1], init=-math.inf)
        # A finite level keeps a row that has seen no key from computing infinity minus infinity.
        self.level = self.register_tensor(dtype=float32, shape=[rows, 1], init=_LOWEST)
        self.fade = self.register_tensor(dtype=float32, shape=[rows, 1], init=0.0)
        self.sums = self.register_tensor(dtype=float32, shape=[rows, holders], init=0.0)

    def rate(self, peak: RegisterTensor) -> RegisterTensor:
        return self.where(self.abs(peak * self.scale) < _COARSE, self.scale, self.exact_scale)

    def level_of(self, peak: RegisterTensor) -> RegisterTensor:
        return self.maximum(peak * self.rate(peak), _LOWEST)

    def rise(self, peak: RegisterTensor) -> None:
        """All that was summed with earlier weights must then be multiplied by `fade`."""
        self.peak = self.maximum(self.peak, peak)
        level = self.level_of(self.peak)
        self.fade = self.exp2(self.level - level)
        self.level = level

    def weigh(self, scores: RegisterTensor) -> RegisterTensor:
        """The weights of a block, in which hidden scores are minus infinity."""
        self.rise(self.max(scores, dim=1, keepdim=True))
        weights = self.exp2(self.fma(scores, self.rate(self.peak), -self.level))
        by_thread = self.reshape(weights, [self.rows, self.holders // 4, scores.shape[1] // (2 * self.holders), 4, 2])
        self.sums = self.fma(self.sums, self.fade, self.reshape(self.sum(by_thread, dim=[2, 4]), self.sums.shape))
        return weights

    def weigh_parts(self, peaks: RegisterTensor, sums: RegisterTensor) -> RegisterTensor:
        """The weights of other softmaxes, over other keys of the same rows. Their first axis counts them."""
        seen = self.where(sums == 0.0, -math.inf, peaks)
        self.rise(self.max(seen, dim=0))
        weights = self.exp2(self.level_of(seen) - self.unsqueeze(self.level, dim=0))
        self.sums = self.fma(self.sums, self.fade, self.sum(sums * weights, dim=0))
        return weights

    def total(self) -> RegisterTensor:
        return self.sum(self.sums, dim=1, keepdim=True)

    def finish(self, sinks: Any) -> tuple[RegisterTensor, RegisterTensor]:
        """What normalises each row, and the logarithm of its sum. `sinks` is None, or one more logit for each row."""
        total, top = self.total(), self.maximum(self.peak * self.scale, _LOWEST)
        if sinks is None:
            return self.where(total == 0.0, 0.0, 1.0 / total), (top + self.log2(total)) * (1 / LOG2_E)
        higher = self.maximum(top, sinks * LOG2_E)
        kept = self.exp2(top - higher)
        whole = total * kept + self.exp2(self.minimum(sinks * LOG2_E - higher, 0.0))
        return self.where(whole == 0.0, 0.0, kept / whole), (higher + self.log2(whole)) * (1 / LOG2_E)
