"""The element types that ahead-of-time builds know, and their names in Triton."""

from warpyard.core import DType, UnsupportedError

int8, int16, int32, int64 = "i8", "i16", "i32", "i64"
uint8, uint16, uint32, uint64 = "u8", "u16", "u32", "u64"
float16, bfloat16, float32, float64 = "fp16", "bf16", "fp32", "fp64"

ENUMERATION = (int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16, float32, float64)
"""A type's position here is its number in the C interface."""

# Warpyard's name: (the name in a Triton signature, the name in `triton.language`).
_TRITON = {
    "bool": ("u1", "int1"),
    **{f"int{bits}": (f"i{bits}", f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (f"u{bits}", f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (f"fp{bits}", f"float{bits}") for bits in (16, 32, 64)},
    "bfloat16": ("bf16", "bfloat16"),
    "float8_e4m3": ("fp8e4nv", "float8e4nv"),
    "float8_e5m2": ("fp8e5", "float8e5"),
}
LANGUAGE_NAMES = dict(_TRITON.values()) | {"i1": "int1"}
ELEMENT_NAMES = {theirs: ours for ours, (theirs, _) in _TRITON.items()} | {"i1": "bool"}


def signature_name(dtype: DType) -> str:
    if dtype.name not in _TRITON:
        raise UnsupportedError(f"Triton has no element type {dtype}; view the array as a real or an integer type")
    return _TRITON[dtype.name][0]


def language_name(dtype: DType) -> str:
    return LANGUAGE_NAMES[signature_name(dtype)]
