"""Small device functions that generated code calls. A kernel gets only those that it uses."""

from __future__ import annotations

_HEAD = "static __device__ __forceinline__"


def _ptx(name: str, result: str, opcode: str, *operands: str) -> tuple[str, str]:
    letters = {"u16": "h", "u32": "r", "float": "f"}
    parameters = ", ".join(f"{held} x{at}" for at, held in enumerate(operands))
    inputs = ", ".join(f'"{letters[held]}"(x{at})' for at, held in enumerate(operands))
    text = opcode if "%" in opcode else f"{opcode} {', '.join(f'%{at}' for at in range(len(operands) + 1))};"
    body = f'{result} r; asm("{text}" : "={letters[result]}"(r) : {inputs}); return r;'
    return name, f"{_HEAD} {result} {name}({parameters}) {{ {body} }}"


def _packed(half: str) -> list[tuple[str, str]]:
    arity = {"add": 2, "sub": 2, "mul": 2, "min": 2, "max": 2, "neg": 1, "abs": 1, "fma": 3}
    return [
        _ptx(f"{op}_{half}x2", "u32", f"{op}{'.rn' * (op == 'fma')}.{half}x2", *["u32"] * count)
        for op, count in arity.items()
    ] + [
        _ptx(f"round_{half}x2", "u32", f"cvt.rn.{half}x2.f32 %0, %2, %1;", "float", "float"),
        _ptx(f"round_{half}", "u16", f"cvt.rn.{half}.f32", "float"),
    ]


def _floored(held: str) -> list[tuple[str, str]]:
    quotient = f"{held} q = a / b; return q - (q * b != a && (a < 0) != (b < 0));"
    remainder = f"{held} r = a % b; return r != 0 && (r < 0) != (b < 0) ? r + b : r;"
    if held in ("float", "double"):
        remainder = remainder.replace("a % b", "fmod(a, b)")
        quotient = f"{held} r = fmod(a, b); return rint((a - r) / b) - (r != 0 && (r < 0) != (b < 0));"
    bodies = {f"floordiv_{held}": quotient, f"mod_{held}": remainder}
    return [(name, f"{_HEAD} {held} {name}({held} a, {held} b) {{ {body} }}") for name, body in bodies.items()]


FUNCTIONS: dict[str, str] = dict(
    [
        *_packed("f16"),
        *_packed("bf16"),
        *(entry for held in ("int", "i64", "float", "double") for entry in _floored(held)),
        _ptx("widen_f16", "float", "cvt.f32.f16", "u16"),
        ("widen_bf16", f"{_HEAD} float widen_bf16(u16 x) {{ return __uint_as_float((u32)x << 16); }}"),
        _ptx("fast_exp2", "float", "ex2.approx.ftz.f32", "float"),
        _ptx("fast_rsqrt", "float", "rsqrt.approx.f32", "float"),
        _ptx("fast_divide", "float", "div.full.f32", "float", "float"),
        (
            "elect_one",
            f"{_HEAD} bool elect_one() {{ u32 r; asm volatile("
            '"{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(r)); return r; }',
        ),
    ]
)
