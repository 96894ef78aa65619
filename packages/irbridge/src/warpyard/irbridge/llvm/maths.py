"""Sends C's maths functions and LLVM's maths intrinsics to libdevice.

Left alone, `llvm.sin` aborts LLVM, `llvm.exp2` becomes an approximation, and `frem` is not a true remainder.
"""

from __future__ import annotations

import re

from . import text
from .supplied import LETTERS, Supplied, function

_ONE = (
    "acos acosh asin asinh atan atanh cbrt cos cosh cospi erf erfc erfcinv erfcx erfinv exp exp10 exp2 expm1 j0 j1 "
    "lgamma log log10 log1p log2 logb normcdf normcdfinv rcbrt rsqrt sin sinh sinpi tan tanh tgamma y0 y1"
).split()
_TWO = "atan2 fdim fmod hypot nextafter pow remainder".split()
# `T` is float or double.
_LIBDEVICE = {
    **dict.fromkeys(_ONE, "T (T)"),
    **dict.fromkeys(_TWO, "T (T, T)"),
    **dict.fromkeys(("ldexp", "scalbn", "powi"), "T (T, i32)"),
    **dict.fromkeys(("frexp", "modf"), "T (T, ptr)"),
    **dict.fromkeys(("lrint", "llrint", "lround", "llround"), "i64 (T)"),
    **dict.fromkeys(("sincos", "sincospi"), "void (T, ptr, ptr)"),
    "ilogb": "i32 (T)",
    "remquo": "T (T, T, ptr)",
}
_RENAMED = {"lrint": "llrint", "lround": "llround"}
# The GPU does these exactly. libdevice's own sqrtf is an approximation.
_NATIVE = {
    **{name: (name, 1) for name in ("sqrt", "fabs", "floor", "ceil", "trunc", "rint", "nearbyint", "round")},
    "fmin": ("minnum", 2),
    "fmax": ("maxnum", 2),
    "copysign": ("copysign", 2),
    "fma": ("fma", 3),
}
_PRECISIONS = {"float": ("f", "f32"), "double": ("", "f64")}
_FREM = re.compile(r"^(  %\S+ = )frem ((?:[a-z]+ )*?)(half|bfloat|float|double|<[^>]*>) (.*)$", re.MULTILINE)


def _forward(signature: str, callee: str) -> Supplied:
    shape = function(signature)
    operands = ", ".join(f"{kind} %{letter}" for kind, letter in zip(shape.parameters, LETTERS, strict=False))
    return function(
        signature, f"{'' if shape.returns == 'void' else '%r = '}call {shape.returns} @{callee}({operands})"
    )


FUNCTIONS: dict[str, Supplied] = {
    **{
        name + suffix: _forward(signature.replace("T", kind), f"__nv_{_RENAMED.get(name, name)}{suffix}")
        for name, signature in _LIBDEVICE.items()
        for kind, (suffix, _) in _PRECISIONS.items()
    },
    **{
        name + suffix: _forward(f"{kind} ({', '.join([kind] * count)})", f"llvm.{intrinsic}.{tag}")
        for name, (intrinsic, count) in _NATIVE.items()
        for kind, (suffix, tag) in _PRECISIONS.items()
    },
    "abs": function("i32 (i32)", "%r = call i32 @llvm.abs.i32(i32 %a, i1 false)"),
    **dict.fromkeys(("labs", "llabs"), function("i64 (i64)", "%r = call i64 @llvm.abs.i64(i64 %a, i1 false)")),
}


def lower(ir: str, declared: dict[str, str]) -> tuple[str, dict[str, Supplied]]:
    """Turns intrinsics and `frem` into calls, and returns the functions called. `declared` maps names to types."""
    made, renamed = {}, {}
    for name, signature in declared.items():
        found = re.fullmatch(r"llvm\.(\w+)\.(?:v?\d*i\d+\.)?(?:v\d+)?(?:f16|bf16|f32|f64)(?:\.v?\d*i32)?", name)
        if found and found[1] in _LIBDEVICE:
            made[f"wy.{name}"] = _lane_by_lane(found[1], function(signature))
            renamed[name] = f"@wy.{name}"

    def remainder(match: re.Match[str]) -> str:
        kind = match[3]
        name = "wy.frem." + re.sub(r"\W", "", kind)
        made[name] = _lane_by_lane("fmod", function(f"{kind} ({kind}, {kind})"))
        left, right, *rest = text.split(match[4])
        return ", ".join([f"{match[1]}call {kind} @{name}({kind} {left}, {kind} {right})", *rest])

    return _FREM.sub(remainder, text.replace_symbols(ir, renamed)), made


def _element(kind: str) -> tuple[int, str]:
    """The lanes (0 for a scalar) and the element type."""
    vector = re.fullmatch(r"<(\d+) x (\w+)>", kind)
    return (int(vector[1]), vector[2]) if vector else (0, kind)


def _lane_by_lane(name: str, shape: Supplied) -> Supplied:
    """libdevice has only scalars of 32 and 64 bits: vectors go a lane at a time, and narrow floats as float."""
    lanes, narrow = _element(shape.parameters[0])
    wide = "double" if narrow == "double" else "float"
    callee = f"__nv_{_RENAMED.get(name, name)}{_PRECISIONS[wide][0]}"
    returns = function(_LIBDEVICE[name].replace("T", wide)).returns
    # An intrinsic returns a pair where C writes through pointers: one for frexp and modf, two for sincos.
    outputs = text.split(shape.returns[1:-1]) if shape.returns.startswith("{") else [shape.returns]
    steps = [f"%slot{at} = alloca double" for at in range(2)]

    def emit(instruction: str) -> str:
        steps.append(f"%t{len(steps)} = {instruction}")
        return f"%t{len(steps) - 1}"

    results = ["poison"] * len(outputs)
    for lane in range(lanes or 1):
        operands = []
        for kind, letter in zip(shape.parameters, LETTERS, strict=False):
            count, element = _element(kind)
            value = emit(f"extractelement {kind} %{letter}, i32 {lane}") if count else f"%{letter}"
            if element == narrow != wide:
                value, element = emit(f"fpext {narrow} {value} to {wide}"), wide
            operands.append(f"{element} {value}")
        slots = range(len(outputs) - (returns != "void"))
        call = f"call {returns} @{callee}({', '.join(operands + [f'ptr %slot{at}' for at in slots])})"
        values = []
        if returns == "void":
            steps.append(call)
        else:
            values.append((returns, emit(call)))
        for at in slots:
            kind = "i32" if name == "frexp" else wide
            values.append((kind, emit(f"load {kind}, ptr %slot{at}")))
        for at, (kind, value) in enumerate(values):
            element = _element(outputs[at])[1]
            if element != kind:
                value = emit(f"{'fptrunc' if kind == wide else 'trunc'} {kind} {value} to {element}")
            results[at] = (
                emit(f"insertelement {outputs[at]} {results[at]}, {element} {value}, i32 {lane}") if lanes else value
            )
    result = results[0]
    if len(outputs) == 2:
        result = emit(f"insertvalue {shape.returns} poison, {outputs[0]} {results[0]}, 0")
        result = emit(f"insertvalue {shape.returns} {result}, {outputs[1]} {results[1]}, 1")
    return Supplied(shape.returns, shape.parameters, "\n".join([*steps, f"%r = freeze {shape.returns} {result}"]))
