"""Quantises activations to float8_e4m3, with one scale for each token and group of 128 channels."""

import ml_dtypes
import numpy as np

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.tile_dsl import bfloat16, float8_e4m3, float32, int32
from warpyard.tile_dsl.utils import cdiv

GROUP = 128


@td.autotune("block_tokens", [8, 32])
class PerTokenFp8(td.Script):
    def __init__(self, block_tokens: int):
        super().__init__()
        self.block_tokens = block_tokens

    def __call__(self, tokens: int32, channels: int, x_ptr: ~bfloat16, y_ptr: ~float8_e4m3, scales_ptr: ~float32):
        groups = cdiv(channels, GROUP)
        self.attrs.warps = 4
        self.attrs.blocks = [cdiv(tokens, self.block_tokens), groups]
        token, group = self.blockIdx.x * self.block_tokens, self.blockIdx.y
        x = self.global_view(x_ptr, dtype=bfloat16, shape=[tokens, channels])
        y = self.global_view(y_ptr, dtype=float8_e4m3, shape=[tokens, channels])
        scales = self.global_view(scales_ptr, dtype=float32, shape=[tokens, groups])

        values = self.load_global(x, offsets=[token, group * GROUP], shape=[self.block_tokens, GROUP]).to(float32)
        largest = self.max(self.abs(values), dim=1, keepdim=True)
        scale = self.where(largest > 0, largest / float8_e4m3.max_value, 1.0)
        self.store_global(scales, scale, offsets=[token, group])
        self.store_global(y, (values / scale).to(float8_e4m3), offsets=[token, group * GROUP])


def main(tokens: int = 11, channels: int = 256) -> None:
    x = np.random.default_rng(0).normal(0, 50, (tokens, channels)).astype(ml_dtypes.bfloat16)
    y, scales = launcher.empty(x.shape, "float8_e4m3"), launcher.empty((tokens, channels // GROUP), "float32")
    PerTokenFp8()(tokens, channels, launcher.to_device(x), y, scales)
    values = x.astype(np.float32)
    np.testing.assert_allclose(scales.numpy(), np.abs(values).reshape(tokens, -1, GROUP).max(2) / 448, rtol=1e-6)
    restored = y.numpy().astype(np.float32) * scales.numpy().repeat(GROUP, axis=1)
    # Three fraction bits: half a step is 2^-4 of a normal value, and 2^-10 of the scale for a subnormal one.
    np.testing.assert_allclose(restored, values, rtol=2**-4, atol=scales.numpy().max() * 2**-10)
    print(f"fp8 cast: {tokens} tokens are restored to within half a step")


if __name__ == "__main__":
    main()
