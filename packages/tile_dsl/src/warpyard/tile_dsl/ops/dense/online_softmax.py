"""What both attention kernels share: a softmax that sees its rows one block at a time."""

# mypy: disable-error-code="valid-type, operator"

import math

from ...dtypes import boolean, float32, int32
from ...program import RegisterTensor
from ...surface import Class


class OnlineSoftmax(Class):
    """The running maximum and sum of each row of scores, which are laid out as tensor cores leave them."""

    def __init__(self, rows: int, scale: float32):
        self.rows, self.scale = rows, scale * math.log2(math.e)
        # A finite start keeps a row whose first block is wholly masked from computing infinity minus infinity.
        self.peak = self.register_tensor(dtype=float32, shape=[rows, 1], init=float(float32.min_value))
        self.fade = self.register_tensor(dtype=float32, shape=[rows, 1], init=0.0)
        # Four threads hold a row. Each keeps a sum of its own, and they are added once, at the end.
        self.sums = self.register_tensor(dtype=float32, shape=[rows, 4], init=0.0)

    def mask(self, scores: RegisterTensor, keys_left: int32, diagonal: int32, causal: bool) -> RegisterTensor:
        """Row i sees the first `keys_left` columns or, if causal, those up to `diagonal` + i."""
        visible = self.register_tensor(
            dtype=boolean, shape=scores.shape, init=lambda i, j: j <= diagonal + i if causal else j < keys_left
        )
        return self.where(visible, scores, -math.inf)

    def weigh(self, scores: RegisterTensor) -> RegisterTensor:
        """The weights of a block. All that was summed with earlier weights must be multiplied by `fade`."""
        peak = self.maximum(self.peak, self.max(scores, dim=1, keepdim=True) * self.scale)
        self.fade = self.exp2(self.peak - peak)
        self.peak = peak
        weights = self.exp2(self.fma(scores, self.scale, -peak))
        by_thread = self.reshape(weights, [self.rows, scores.shape[1] // 8, 4, 2])
        self.sums = self.fma(self.sums, self.fade, self.sum(by_thread, dim=[1, 3]))
        return weights

    def normalised(self, values: RegisterTensor) -> RegisterTensor:
        return values * (1.0 / self.sum(self.sums, dim=1, keepdim=True))
