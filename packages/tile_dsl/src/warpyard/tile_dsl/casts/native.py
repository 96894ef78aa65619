"""The narrow floats that a GPU converts by itself, two at a time."""

from warpyard.tile_dsl.casts.words import Words
from warpyard.tile_dsl.dtypes import DataType, float4_e2m1, float6_e2m3, float6_e3m2, float8_e4m3, float8_e5m2

Native = tuple[DataType, ...]
_FP8 = (float8_e4m3, float8_e5m2)
GENERATIONS: dict[str, Native] = {
    "defined(__CUDA_ARCH_FEAT_SM100_ALL) || defined(__CUDA_ARCH_FEAT_SM103_ALL)": (
        *_FP8,
        float4_e2m1,
        float6_e2m3,
        float6_e3m2,
    ),
    "__CUDA_ARCH__ >= 890": _FP8,
}
"""Newest first, by the preprocessor's test for each."""


def _name(dtype: DataType) -> str:
    return f"e{dtype.exponent_nbits}m{dtype.mantissa_nbits}x2"


def narrow_pair(code: Words, dst: DataType, low: str, high: str) -> str:
    """Two floats as codes side by side. The instruction gives a 6-bit code a byte, and two 4-bit ones share one."""
    opcode = f"cvt.rn.satfinite.{_name(dst)}.f32"
    text = f"{opcode} %0, %1, %2;"
    if dst.nbits == 4:
        text = f"{{ .reg .b8 t; {opcode} t, %1, %2; mov.b16 %0, {{t, 0}}; }}"
    both = f"(unsigned){code.asm(text, high, low, ctype='unsigned short', takes='f')}"
    return code.let(f"({both} & 0x3fu) | {both} >> 8 << 6") if dst.nbits == 6 else both


def widen_pair(code: Words, src: DataType, starts: tuple[int, int]) -> str:
    """The elements at these bits of the stream as two float16. They are neighbours, or the same."""
    opcode, first = f"cvt.rn.f16x2.{_name(src)}", starts[0]
    if src.nbits == 6:
        low, high = (code.field(at, 6, False) for at in starts)
        return code.ptx(opcode, f"(unsigned short)({low} | {high} << 8)", takes="h")
    text = f"{{ .reg .b8 t, u; mov.b16 {{t, u}}, %1; {opcode} %0, t; }}" if src.nbits == 4 else f"{opcode} %0, %1;"
    return code.asm(text, f"(unsigned short)(in[{first // 32}] >> {first % 32})", takes="h")
