"""The operators that every frontend implements, each with a float64 reference and a bound on its error.

An implementation computes in float32 and rounds once to the output's type. Every bound therefore allows one unit in
the last place of the output, and each reference adds the *slack* that its own arithmetic justifies.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from warpyard.core import ArgumentError

from .definition import Operator

F32 = 2.0**-24
"""The unit roundoff of float32."""
APPROXIMATE = 2.0**-20
"""The relative error allowed to a chain of the hardware's `ex2`, `rcp` and `rsqrt`, each good to about 2^-22."""
GROUP = 128
"""Weights per scale in `int4_matmul`."""


def _summing(count: int) -> float:
    """The relative error of a float32 sum in any order: the usual root-of-count estimate, with a margin of four."""
    return 4 * F32 * (1 + math.sqrt(count))


def _mean(x: np.ndarray) -> np.ndarray:
    return x.sum(-1, keepdims=True) / max(x.shape[-1], 1)


def _saxpy(x: np.ndarray, y: np.ndarray, alpha: float, unit: float) -> tuple[np.ndarray, Any]:
    return alpha * x + y, 2 * F32 * abs(alpha * x)  # The product may or may not be rounded before the sum.


def _gelu(x: np.ndarray, unit: float) -> tuple[np.ndarray, Any]:
    # 1 + tanh cancels for negative x, so its absolute error counts. `tanh.approx`, good to 2^-11, passes at 16 bits.
    result = 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return result, abs(x) * (APPROXIMATE if unit == F32 else 2.0**-11)


def _probabilities(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(-1, keepdims=True)


def _softmax(x: np.ndarray, unit: float) -> tuple[np.ndarray, Any]:
    # An error in the exponent, a few roundoffs of its size, is a relative error of the power.
    result, reach = _probabilities(x), abs(np.where(np.isfinite(x), x, 0)).max(initial=0)
    return result, result * (APPROXIMATE + 8 * F32 * reach + _summing(x.shape[-1]))


def _rms_norm(x: np.ndarray, weight: np.ndarray, eps: float, unit: float) -> tuple[np.ndarray, Any]:
    result = x / np.sqrt(_mean(x * x) + eps) * weight
    return result, abs(result) * (APPROXIMATE + _summing(x.shape[-1]))


def _layer_norm(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float, unit: float) -> tuple[np.ndarray, Any]:
    # The mean's error is relative to the size of x, not to x - mean.
    centred = x - _mean(x)
    gain = weight / np.sqrt(_mean(centred**2) + eps)
    return centred * gain + bias, (abs(x) + _mean(abs(x))) * abs(gain) * (APPROXIMATE + 2 * _summing(x.shape[-1]))


def _histogram(x: np.ndarray, counts: np.ndarray, unit: float) -> tuple[np.ndarray, Any]:
    inside = x[(x >= 0) & (x < len(counts))]
    return counts + np.bincount(inside.astype(np.int64), minlength=len(counts)), 0


def _around_the_bins(generator: np.random.Generator, shape: tuple[int, ...], bins: int) -> np.ndarray:
    """About one in twenty falls outside."""
    return (generator.standard_normal(shape, np.float32) + 2) * (bins / 4)


def _matmul(a: np.ndarray, b: np.ndarray, unit: float) -> tuple[np.ndarray, Any]:
    # float32 operands may be cut to TF32, which loses up to 2^-10 of each.
    return a @ b, (abs(a) @ abs(b)) * (_summing(len(b)) + (2.0**-9 if unit == F32 else 0))


def unpack_int4(codes: np.ndarray) -> np.ndarray:
    """Two's-complement nibbles, the low one first: the byte 0xF2 is 2, -1."""
    raw = codes.astype(np.int16)
    return (np.stack([raw & 15, raw >> 4], -1).reshape(len(codes), 2 * codes.shape[1]) ^ 8) - 8


def _int4_matmul(x: np.ndarray, codes: np.ndarray, scales: np.ndarray, unit: float) -> tuple[np.ndarray, Any]:
    # Each weight may be rounded to the element type. Those errors are independent, so they add as a root of squares.
    weights = unpack_int4(codes) * scales.repeat(GROUP, axis=1)
    rounding = 4 * unit * np.sqrt(x**2 @ weights.T**2)
    return x @ weights.T, rounding + (abs(x) @ abs(weights.T)) * _summing(x.shape[1])


def _attention(q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, unit: float) -> tuple[np.ndarray, Any]:
    # The probabilities may be rounded to the element type for the second product, and their sum may be of either kind.
    weights = _probabilities(q @ k.swapaxes(1, 2) * scale)
    return weights @ v, (weights @ abs(v)) * (2 * unit + 16 * APPROXIMATE)


def _torch_int4(torch: Any, x: Any, codes: Any, scales: Any, out: Any) -> Callable[[], Any]:
    """torch's fp16 product with weights dequantised beforehand."""
    nibbles = torch.stack([codes & 15, codes >> 4], -1).flatten(1).to(torch.int8)
    weights = ((nibbles ^ 8) - 8) * scales.repeat_interleave(GROUP, 1)
    return lambda: torch.matmul(x, weights.T, out=out)


def _vector(n: int, **others: int) -> tuple[int, ...]:
    return (n,)


def _matrix(rows: int, cols: int) -> tuple[int, ...]:
    return rows, cols


def _row(rows: int, cols: int) -> tuple[int, ...]:
    return (cols,)


def _heads(heads: int, length: int, dim: int) -> tuple[int, ...]:
    return heads, length, dim


_FLAT: dict[str, Any] = {"sizes": ("n",), "small": (4096,), "large": (16384, 4096), "batched": ("x", "y")}
_ROWS: dict[str, Any] = {"sizes": ("rows", "cols"), "small": (16, 256), "large": (16384, 4096), "batched": ("x",)}
_HALVES = ("float16", "bfloat16")

OPERATORS: dict[str, Operator] = {
    operator.name: operator
    for operator in [
        Operator(
            "add",
            "out = x + y",
            arrays={"x": _vector, "y": _vector, "out": _vector},
            reference=lambda x, y, unit: (x + y, 0),
            torch=lambda torch, x, y, out: lambda: torch.add(x, y, out=out),
            **_FLAT,
        ),
        Operator(
            "saxpy",
            "y = alpha * x + y",
            arrays={"x": _vector, "y": _vector},
            scalars=lambda n: {"alpha": 0.71875},
            in_place=True,
            reference=_saxpy,
            torch=lambda torch, x, y, alpha: lambda: y.add_(x, alpha=alpha),
            **_FLAT,
        ),
        Operator(
            "gelu",
            "out = gelu(x), in its tanh form",
            arrays={"x": _vector, "out": _vector},
            reference=_gelu,
            torch=lambda torch, x, out: lambda: torch.nn.functional.gelu(x, approximate="tanh"),
            **_FLAT,
        ),
        Operator(
            "transpose",
            "out = x.T",
            arrays={"x": _matrix, "out": lambda rows, cols: (cols, rows)},
            reference=lambda x, unit: (x.T, None),
            torch=lambda torch, x, out: lambda: out.copy_(x.T),
            **{**_ROWS, "batched": ()},
        ),
        Operator(
            "row_sum",
            "out = the sum of each row of x, as float32",
            arrays={"x": _matrix, "out": lambda rows, cols: (rows,)},
            types={"out": "float32"},
            reference=lambda x, unit: (x.sum(1), abs(x).sum(1) * _summing(x.shape[1])),
            torch=lambda torch, x, out: lambda: torch.sum(x, 1, dtype=torch.float32, out=out),
            **_ROWS,
        ),
        Operator(
            "softmax",
            "out = the softmax of each row of x",
            arrays={"x": _matrix, "out": _matrix},
            reference=_softmax,
            torch=lambda torch, x, out: lambda: torch.softmax(x, 1),
            **_ROWS,
        ),
        Operator(
            "rms_norm",
            "out = x / sqrt(mean(x^2) + eps) * weight, by rows",
            arrays={"x": _matrix, "weight": _row, "out": _matrix},
            scalars=lambda rows, cols: {"eps": 2.0**-16},
            reference=_rms_norm,
            torch=lambda torch, x, weight, out, eps: lambda: torch.rms_norm(x, weight.shape, weight, eps),
            **_ROWS,
        ),
        Operator(
            "layer_norm",
            "out = (x - mean) / sqrt(variance + eps) * weight + bias, by rows",
            arrays={"x": _matrix, "weight": _row, "bias": _row, "out": _matrix},
            scalars=lambda rows, cols: {"eps": 2.0**-16},
            reference=_layer_norm,
            torch=lambda torch, x, weight, bias, out, eps: lambda: torch.layer_norm(x, weight.shape, weight, bias, eps),
            **_ROWS,
        ),
        Operator(
            "histogram",
            "counts[floor(x)] += 1 for each x in [0, bins); other values are ignored",
            sizes=("n", "bins"),
            arrays={"x": _vector, "counts": lambda n, bins: (bins,)},
            types={"counts": "int32"},
            data={"x": _around_the_bins},
            in_place=True,
            choices={"bins": (1, 7, 64, 256)},
            reference=_histogram,
            torch=lambda torch, x, counts: (lambda wide: lambda: torch.histc(wide, len(counts), 0, len(counts)))(
                x.float()
            ),
            small=(4096, 64),
            large=(1 << 26, 256),
        ),
        Operator(
            "matmul",
            "out = a @ b",
            sizes=("m", "n", "k"),
            arrays={"a": lambda m, n, k: (m, k), "b": lambda m, n, k: (k, n), "out": lambda m, n, k: (m, n)},
            reference=_matmul,
            torch=lambda torch, a, b, out: lambda: torch.matmul(a, b, out=out),
            flops=lambda m, n, k: 2 * m * n * k,
            small=(64, 64, 64),
            large=(4096, 4096, 4096),
        ),
        Operator(
            "int4_matmul",
            f"out = x @ (int4 codes * scales).T, with one scale to {GROUP} weights",
            sizes=("m", "n", "k"),
            arrays={
                "x": lambda m, n, k: (m, k),
                "codes": lambda m, n, k: (n, k // 2),
                "scales": lambda m, n, k: (n, k // GROUP),
                "out": lambda m, n, k: (m, n),
            },
            types={"codes": "uint8"},
            data={"scales": lambda generator, shape: generator.standard_normal(shape, np.float32) / 16},
            dtypes=_HALVES,
            multiples={"k": GROUP},
            specials=(math.nan,),
            reference=_int4_matmul,
            torch=_torch_int4,
            small=(16, 64, 256),
            large=(16, 8192, 8192),
        ),
        Operator(
            "attention",
            "out = softmax(q @ k.T * scale) @ v for each head, not causal",
            sizes=("heads", "length", "dim"),
            arrays={"q": _heads, "k": _heads, "v": _heads, "out": _heads},
            scalars=lambda heads, length, dim: {"scale": float(np.float32(dim**-0.5))},
            dtypes=_HALVES,
            choices={"dim": (64, 128)},
            specials=(math.nan,),
            batched=("q", "k", "v"),
            reference=_attention,
            torch=lambda torch, q, k, v, out, scale: (
                lambda: torch.nn.functional.scaled_dot_product_attention(q[None], k[None], v[None], scale=scale)
            ),
            flops=lambda heads, length, dim: 4 * heads * length * length * dim,
            small=(2, 64, 64),
            large=(32, 1024, 64),
        ),
    ]
}


def operator_named(name: str | Operator) -> Operator:
    """One of the catalogue's. An `Operator` stands for itself."""
    if isinstance(name, Operator):
        return name
    found = OPERATORS.get(name.replace("-", "_").replace(" ", "_"))
    if found is None:
        raise ArgumentError(f"there is no operator {name!r}; the catalogue has {', '.join(OPERATORS)}")
    return found
