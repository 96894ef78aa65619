"""Operators that reduce rows of any length.

A row is a sequence of chunks. The first stays in registers, so a row that fits in one is read only once.
"""

from typing import Any

from warpyard.launcher import Kernel

from .. import Tensor, block_size, make
from .. import language as ntl

CHUNK = block_size(1024, 4096)


def _chunks(matrix: Tensor) -> Tensor:
    chunks = matrix.tile((1, CHUNK)).tile((1, -1)).squeeze(1)
    chunks.dtype = chunks.dtype.squeeze(0)
    chunks.dtype.dtype = chunks.dtype.dtype.squeeze(0)
    return chunks


def by_rows(x: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
    """A vector is the same row for every program."""
    matrices = [each.unsqueeze(0).expand((x.shape[0], -1)) if each.ndim == 1 else each for each in (x, *others)]
    return tuple(_chunks(each) if each.ndim else each for each in matrices)


def row_sum(x: Any, out: Any) -> None:
    total = ntl.zeros(x.dtype.shape, ntl.float32)
    for c in range(x.shape[0]):
        total += x[c]
    out = ntl.sum(total)  # noqa: F841


def softmax(x: Any, out: Any) -> None:
    first = x[0].to(ntl.float32)
    top = ntl.max(first)
    for c in range(1, x.shape[0]):
        top = ntl.maximum(top, ntl.max(x[c].to(ntl.float32)))
    powers = ntl.exp(first - top)
    total = ntl.sum(powers)
    for c in range(1, x.shape[0]):
        total += ntl.sum(ntl.exp(x[c].to(ntl.float32) - top))
    out[0] = powers * (1 / total)
    for c in range(1, x.shape[0]):
        out[c] = ntl.exp(x[c].to(ntl.float32) - top) * (1 / total)


def rms_norm(x: Any, weight: Any, out: Any, eps: Any) -> None:
    first = x[0].to(ntl.float32)
    squares = ntl.sum(first * first)
    for c in range(1, x.shape[0]):
        squares += ntl.sum(x[c].to(ntl.float32) ** 2)
    gain = ntl.rsqrt(squares / x.source.shape[1] + eps)
    out[0] = first * gain * weight[0]
    for c in range(1, x.shape[0]):
        out[c] = x[c].to(ntl.float32) * gain * weight[c]


def layer_norm(x: Any, weight: Any, bias: Any, out: Any, eps: Any) -> None:
    cols = x.source.shape[1]
    first = x[0].to(ntl.float32)
    total = ntl.sum(first)
    for c in range(1, x.shape[0]):
        total += ntl.sum(x[c].to(ntl.float32))
    mean = total / cols
    centred = ntl.where(x[0].offsets(1) < cols, first - mean, 0)
    squares = ntl.sum(centred * centred)
    for c in range(1, x.shape[0]):
        squares += ntl.sum(ntl.where(x[c].offsets(1) < cols, x[c].to(ntl.float32) - mean, 0) ** 2)
    gain = ntl.rsqrt(squares / cols + eps)
    out[0] = centred * gain * weight[0] + bias[0]
    for c in range(1, x.shape[0]):
        out[c] = (x[c].to(ntl.float32) - mean) * gain * weight[c] + bias[c]


def make_row_sum() -> Kernel:
    return make(lambda x, out: (_chunks(x), out), row_sum, (Tensor(2), Tensor(1)), num_warps=(4, 8))


def make_softmax() -> Kernel:
    return make(by_rows, softmax, (Tensor(2, other=float("-inf")), Tensor(2)), num_warps=(4, 8))


def make_rms_norm() -> Kernel:
    return make(by_rows, rms_norm, (Tensor(2), Tensor(1), Tensor(2), Tensor(0)), num_warps=(4, 8))


def make_layer_norm() -> Kernel:
    return make(by_rows, layer_norm, (Tensor(2), Tensor(1), Tensor(1), Tensor(2), Tensor(0)), num_warps=(4, 8))
