"""Attention with a running softmax. Each program takes one block of queries past all blocks of its head's keys."""

import numpy as np

import warpyard.arrange.language as ntl
from warpyard import launcher
from warpyard.arrange import Tensor, block_size, make

BLOCK_Q, BLOCK_K = block_size(64, 128), block_size(64, 128)


def blocks_of(heads, length):
    blocks = heads.tile((1, 1, length, -1)).squeeze(3)  # (batch, heads, blocks) / (1, 1, length, dim)
    blocks.dtype = blocks.dtype.squeeze((0, 1))
    return blocks


def arrangement(q, k, v, scale, causal, out, block_q=BLOCK_Q, block_k=BLOCK_K):
    queries = blocks_of(q, block_q)

    def whole_head(heads):
        head = blocks_of(heads, block_k).tile((1, 1, -1)).expand((-1, -1, queries.shape[2]))
        head.dtype = head.dtype.squeeze((0, 1))
        return head

    return queries, whole_head(k), whole_head(v), scale, causal, blocks_of(out, block_q)


def attention(q, k, v, scale, causal, out):
    queries = q
    top = ntl.full((q.shape[0],), float("-inf"), dtype=ntl.float32)
    total = ntl.zeros((q.shape[0],), dtype=ntl.float32)
    mixed = ntl.zeros(out.shape, dtype=ntl.float32)
    blocks = k.shape[0]
    if causal:
        blocks = min(blocks, ntl.max(q.offsets(2)) // k.dtype.shape[0] + 1)
    for j in range(blocks):
        scores = ntl.dot(queries, ntl.trans(k[j])) * (scale * 1.4426950408889634)  # For exp2.
        positions = k[j].offsets(2)[None, :]
        scores = ntl.where(positions < k.source.shape[2], scores, float("-inf"))
        if causal:
            scores = ntl.where(positions <= q.offsets(2)[:, None], scores, float("-inf"))
        new_top = ntl.maximum(top, ntl.max(scores, 1))
        powers = ntl.exp2(scores - new_top[:, None])
        fade = ntl.exp2(top - new_top)
        mixed = mixed * fade[:, None] + ntl.dot(powers.to(v.dtype.dtype), v[j])
        total = total * fade + ntl.sum(powers, 1)
        top = new_top
    out = mixed / total[:, None]


def tensors():
    q, k, v, out = (
        Tensor(4, shape_options=(None, None, None, {"constexpr": True, "upper_bound": 128})) for _ in "qkvo"
    )
    return q, k, v, Tensor(0), Tensor(0, constexpr=True), out


kernel = make(arrangement, attention, tensors())


def main():
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, 150, 32)).astype(np.float16)
    for causal in (False, True):
        out = launcher.empty(q.shape, "float32")
        kernel(*map(launcher.to_device, (q, k, v)), 32**-0.5, causal, out)
        powers = np.exp(q.astype(np.float64) @ k.swapaxes(2, 3) * 32**-0.5)
        powers = np.tril(powers) if causal else powers
        np.testing.assert_allclose(out.numpy(), powers / powers.sum(3, keepdims=True) @ v, atol=2e-3)
    print("attention agrees with NumPy")


if __name__ == "__main__":
    main()
