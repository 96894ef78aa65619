"""Operators that look at each element once."""

from typing import Any

from warpyard.launcher import Kernel

from .. import Tensor, block_size, make
from .. import language as ntl

BLOCK = block_size(1024, 4096)
MAX_BINS = 256


def in_blocks(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.tile((BLOCK,)) if tensor.ndim else tensor for tensor in tensors)


def add(x: Any, y: Any, out: Any) -> None:
    out = x.to(ntl.float32) + y  # noqa: F841


def saxpy(x: Any, y: Any, alpha: Any) -> None:
    y += alpha * x.to(ntl.float32)


def gelu(x: Any, out: Any) -> None:
    # (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)); the constants hold the -2, and log2(e) for exp2.
    value = x.to(ntl.float32)
    out = value / (1 + ntl.exp2(value * (-2.302208198144325 - 0.1029432395800235 * value * value)))  # noqa: F841


def copy(x: Any, out: Any) -> None:
    out = x  # noqa: F841


def histogram(x: Any, counts: Any) -> None:
    value = x.to(ntl.float32)
    inside = (value >= 0) & (value < counts.source.shape[0])
    found = ntl.histogram(ntl.where(inside, value, 0).to(ntl.int32), MAX_BINS, mask=inside)
    filled = (counts.offsets(0) < counts.source.shape[0]) & (found > 0)
    ntl.atomic_add(counts.source.data_ptr() + counts.offsets(), found, mask=filled, sem="relaxed")


def make_add() -> Kernel:
    return make(in_blocks, add, (Tensor(1), Tensor(1), Tensor(1)), num_warps=(4, 8))


def make_saxpy() -> Kernel:
    return make(in_blocks, saxpy, (Tensor(1), Tensor(1), Tensor(0)), num_warps=(4, 8))


def make_gelu() -> Kernel:
    return make(in_blocks, gelu, (Tensor(1), Tensor(1)), num_warps=(4, 8))


def make_transpose() -> Kernel:
    rows, cols = block_size(64, 128), block_size(64, 128)

    def crosswise(x: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
        return x.tile((rows, cols)), out.permute((1, 0)).tile((rows, cols))

    return make(crosswise, copy, (Tensor(2), Tensor(2)), kernel_name="transpose")


def make_histogram() -> Kernel:
    block = block_size(2048, 8192)

    def all_bins_each(x: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        blocks = x.tile((block,))
        return blocks, counts.tile((MAX_BINS,)).squeeze(0).unsqueeze(0).expand(blocks.shape)

    return make(all_bins_each, histogram, (Tensor(1, other=-1), Tensor(1)))
