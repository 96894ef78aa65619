"""Seeded operands for single instructions: edge values first, then random ones. Each is held in 64 bits."""

import ml_dtypes
import numpy as np

FLOATS = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}


def bits_of(kind):
    if kind in ("pred", "small", "lane", "moderate"):
        return 32
    if kind.endswith("x2"):
        return 32
    return int("".join(filter(str.isdigit, kind)))


def _float_edges(kind):
    info = ml_dtypes.finfo(FLOATS[kind])
    tiny, eps = float(info.smallest_normal), float(info.eps)
    sizes = [0, 1, np.inf, np.nan, float(info.max), tiny, float(info.smallest_subnormal), tiny * (1 - eps), 1 + eps]
    sizes += [
        0.5,
        1.5,
        2.5,
        1 - eps / 2,
        eps / 2,
        448,
        464,
        65504,
        65520,
        2.0**31,
        2.0**32,
        2.0**63,
        2.0**-24,
        2.0**-25,
    ]
    sizes += [2.0**-126 * (1 - 2.0**-24), 2.0**-126 * (1 - 2.0**-26)]
    return np.array([sign * size for size in sizes for sign in (1, -1)])


def _floats(kind, count, random):
    info = ml_dtypes.finfo(FLOATS[kind])
    exponents = np.where(
        random.rand(count) < 0.6, random.randint(-4, 9, count), random.randint(info.minexp - 8, info.maxexp, count)
    )
    # Short significands make exact results and ties likely.
    fraction = np.where(random.rand(count) < 0.3, random.randint(0, 2**12, count) / 2**12, random.rand(count))
    values = np.ldexp(1 + fraction, exponents) * random.choice([-1, 1], count)
    values = np.where(np.arange(count) < count // 2, random.choice(_float_edges(kind), count), values)
    return values.astype(FLOATS[kind]).view(f"u{info.bits // 8}")


def _integers(bits, count, random):
    top = 2**bits - 1
    edges = [
        0,
        1,
        2,
        3,
        0x7F,
        0x80,
        0xFF,
        0x7FFF,
        0x8000,
        2**24 + 1,
        2**31,
        2**53 + 1,
        top >> 1,
        (top >> 1) + 1,
        top,
        top - 1,
    ]
    values = random.randint(0, 2**64, count, np.uint64) >> (
        random.randint(0, bits, count) * (random.rand(count) < 0.4) + 64 - bits
    ).astype(np.uint64)
    return np.where(np.arange(count) < count // 3, random.choice(np.array(edges, np.uint64), count), values) & top


def operands(kind, count, random):
    with np.errstate(all="ignore"):
        if kind in FLOATS:
            return _floats(kind, count, random).astype(np.uint64)
    if kind in ("f16x2", "bf16x2"):
        return operands(kind[:-2], count, random) | operands(kind[:-2], count, random) << 16
    if kind == "moderate":
        return random.uniform(-np.pi, np.pi, count).astype(np.float32).view(np.uint32).astype(np.uint64)
    if kind in ("pred", "small", "lane"):
        return random.randint(0, {"pred": 2, "small": 72, "lane": 32}[kind], count).astype(np.uint64)
    return _integers(bits_of(kind), count, random)
