"""Every family of scalar and warp instructions, as forms that one generated kernel runs on edge values."""

import itertools
import zlib
from typing import NamedTuple

import ml_dtypes
import numpy as np

from .operands import FLOATS, bits_of, operands
from .runners import Program, entry


class Form(NamedTuple):
    """PTX that sets d from a, b, c and e. `ulps` and `absolute` are the error that PTX allows an approximation."""

    text: str
    result: str
    kinds: tuple
    ulps: float = 0
    absolute: float = 0


def op(opcode, result, *kinds, **error):
    return Form(f"{opcode} d, {', '.join('abce'[: len(kinds)])};", result, kinds, **error)


def same(opcode, arity, **error):
    kind = opcode.rpartition(".")[2]
    return op(opcode, kind, *[kind] * arity, **error)


def spell(*parts):
    """All opcodes made of one word from each part; `-` stands for leaving the part out."""
    return [".".join(w for w in words if w != "-") for words in itertools.product(*(part.split() for part in parts))]


INTS, ROUNDINGS = "s16 u16 s32 u32 s64 u64", "rn rz rm rp"


def integer():
    yield from (same(name, 2) for name in spell("add sub mul.lo mul.hi min max", INTS))
    yield from (same(name, 3) for name in spell("mad.lo mad.hi sad", INTS) + spell("mad24", "lo hi", "s32 u32"))
    yield from (same(name, 1) for name in spell("abs neg", "s16 s32 s64"))
    yield from (
        same(name, 2) for name in spell("add.sat sub.sat min.relu max.relu", "s32") + spell("mul24", "lo hi", "s32 u32")
    )
    yield from (op(name, "b32", "b32", "b32") for name in spell("add min max", "s16x2 u16x2") + ["max.relu.s16x2"])
    yield from (same(name, 3) for name in ("mad.hi.sat.s32", "mad24.hi.sat.s32"))
    for narrow, wide in (("s16", "s32"), ("u16", "u32"), ("s32", "s64"), ("u32", "u64")):
        yield op(f"mul.wide.{narrow}", wide, narrow, narrow)
        yield op(f"mad.wide.{narrow}", wide, narrow, narrow, wide)
    for name, kind in itertools.product(("div", "rem"), INTS.split()):  # PTX leaves division by zero open
        yield Form(f"setp.eq.{kind} p, b, 0; selp.{kind} b, 7, b, p; {name}.{kind} d, a, b;", kind, (kind, kind))
    yield from (op(name, "b32", "b32", "b32", "b32") for name in spell("dp4a dp2a.lo dp2a.hi", "s32 u32", "s32 u32"))
    for kind in ("u32", "u64"):
        for first, then in (("add.cc", "addc"), ("sub.cc", "subc")):
            yield Form(f"{first}.{kind} d, a, b; {then}.cc.{kind} d, c, e; {then}.{kind} d, d, a;", kind, (kind,) * 4)
        yield Form(f"mad.lo.cc.{kind} d, a, b, c; madc.hi.{kind} d, a, b, e;", kind, (kind,) * 4)


def bits():
    yield from (same(name, 2) for name in spell("and or xor", "pred b16 b32 b64"))
    yield from (same(name, 1) for name in spell("not cnot", "b16 b32 b64") + spell("brev", "b32 b64") + ["not.pred"])
    yield from (op(name, "u32", name[-3:]) for name in spell("popc clz", "b32 b64"))
    yield from (op(name, "u32", name[-3:]) for name in spell("bfind", "- shiftamt", "u32 s32 u64 s64"))
    for name in spell("shl", "b16 b32 b64") + spell("shr", INTS):
        yield op(name, name[-3:], name[-3:], "small")
        yield Form(f"{name} d, a, 13;", name[-3:], (name[-3:],))
    yield op("shr.s32", "s32", "s32", "u32")
    yield from (op(name, "b32", "b32", "b32", "small") for name in spell("shf", "l r", "clamp wrap", "b32"))
    yield from (op(name, name[-3:], name[-3:], "small", "small") for name in spell("bfe", "u32 s32 u64 s64"))
    yield from (op(f"bfi.{kind}", kind, kind, kind, "small", "small") for kind in ("b32", "b64"))
    yield from (op(name, "b32", "b32", "small") for name in spell("szext", "clamp wrap", "s32 u32"))
    yield from (op(name, "b32", "small", "small") for name in spell("bmsk", "clamp wrap", "b32"))
    yield Form("sub.s32 c, c, 16; fns.b32 d, a, b, c;", "b32", ("b32", "lane", "lane"))
    yield from (op(name, *["b32"] * 4) for name in spell("prmt.b32", "- f4e b4e rc8 ecl ecr rc16"))
    yield from (Form(f"prmt.b32 d, a, b, {n};", "b32", ("b32",) * 2) for n in ("0x5140", "0xba98", "0x7f03"))
    yield from (
        Form(f"lop3.b32 d, a, b, c, {n};", "b32", ("b32",) * 3) for n in (0, 1, 0x1A, 0x6A, 0x96, 0xCA, 0xE8, 0xEA, 255)
    )
    yield Form("mov.b32 {%h0, %h1}, a; mov.b32 {%h2, _}, b; mov.b64 d, {%h1, %h2, %h0, %h1};", "b64", ("b32", "b32"))


def video():
    for name in spell("vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vadd2 vavrg2 vmax2", "u32.u32.u32 s32.s32.u32", "- sat add"):
        yield op(name, *["b32"] * 4)
    yield from (op(name, *["b32"] * 4) for name in spell("vset4 vset2", "s32.u32", "lt ne", "- add"))


def single_precision():
    yield from (
        same(name, 2) for name in spell("add sub mul div", ROUNDINGS, "- ftz", "f32") + spell("add mul", "sat", "f32")
    )
    yield from (same(name, 3) for name in spell("fma", ROUNDINGS, "- ftz sat", "f32") + ["mad.rn.f32"])
    yield from (
        same(name, 1) for name in spell("rcp sqrt", ROUNDINGS, "- ftz", "f32") + spell("abs neg", "- ftz", "f32")
    )
    yield from (same(name, 2) for name in spell("min max", "- ftz NaN xorsign.abs", "f32") + ["copysign.f32"])
    yield Form("mul.rn.f32 c, a, b; neg.f32 c, c; fma.rn.f32 d, a, b, c;", "f32", ("f32",) * 3)


def double_precision():
    yield from (same(name, 2) for name in spell("add sub mul div", ROUNDINGS, "f64") + spell("min max copysign", "f64"))
    yield from (same(name, 3) for name in spell("fma", ROUNDINGS, "f64"))
    yield from (same(name, 1) for name in spell("rcp sqrt", ROUNDINGS, "f64") + spell("abs neg", "f64"))
    yield Form("mul.rn.f64 c, a, b; neg.f64 c, c; fma.rn.f64 d, a, b, c;", "f64", ("f64",) * 3)


def half_precision():
    yield from (same(name, 2) for name in spell("add sub mul", "rn", "- ftz sat", "f16 f16x2"))
    yield from (same(name, 2) for name in spell("add sub mul", "rn", "bf16 bf16x2"))
    yield from (
        same(name, 3)
        for name in spell("fma.rn", "- ftz sat relu", "f16 f16x2") + spell("fma.rn", "- relu", "bf16 bf16x2")
    )
    yield from (same(name, 2) for name in spell("min max", "- NaN xorsign.abs", "f16 f16x2 bf16 bf16x2"))
    yield from (same(name, 1) for name in spell("abs neg", "f16 f16x2 bf16 bf16x2 ftz.f16"))


def approximate():
    """Half a unit is added to each of PTX's bounds, for the emulator's own rounding."""
    yield from (same(name, 1, ulps=1.5) for name in spell("rcp.approx", "- ftz", "f32"))
    yield from (same(name, 1, ulps=2.5) for name in spell("sqrt rsqrt ex2", "approx", "- ftz", "f32"))
    yield from (same(name, 1, ulps=4.5, absolute=2**-22) for name in spell("lg2.approx", "- ftz", "f32"))
    yield from (same(name, 2, ulps=2.5) for name in spell("div.full", "- ftz", "f32"))
    yield op("div.approx.f32", "f32", "moderate", "moderate", ulps=2.5)
    yield from (op(name, "f32", "moderate", absolute=2**-20.5) for name in spell("sin cos", "approx.f32"))
    yield same("tanh.approx.f32", 1, ulps=2**13)
    yield from (same(name, 1, ulps=2.5) for name in spell("ex2.approx", "f16 f16x2 ftz.bf16 ftz.bf16x2"))
    yield from (same(name, 1, absolute=2**-10.987 + 2**-12) for name in spell("tanh.approx", "f16 f16x2"))
    yield from (same(name, 1, absolute=2**-8 + 2**-9) for name in spell("tanh.approx", "bf16 bf16x2"))
    yield from (same(name, 1, ulps=2**33) for name in spell("rcp rsqrt", "approx.ftz.f64"))
    yield same("rsqrt.approx.f64", 1, ulps=2.5)


def comparison():
    tests = "eq ne lt le gt ge"
    names = spell("setp", tests, "s16 u32 s64") + spell("setp", "lo ls hi hs", "u64")
    names += spell("setp", f"{tests} equ neu ltu leu gtu geu num nan", "f32 f64 f16 bf16") + ["setp.eq.ftz.f32"]
    yield from (op(name, "pred", *[name.rpartition(".")[2]] * 2) for name in names)
    for logic in ("and", "or", "xor"):
        yield Form(f"setp.lt.{logic}.f32 p|d, a, b, !c;", "pred", ("f32", "f32", "pred"))
    yield Form("setp.gt.f16x2 p|d, a, b;", "pred", ("f16x2", "f16x2"))
    for result, kind in map(
        str.split, ("u32 f32", "f32 s32", "s32 f64", "f16 f16", "f16x2 f16x2", "u32 bf16x2", "bf16 f32")
    ):
        yield op(f"set.le.{result}.{kind}", result, kind, kind)
    yield from (op(f"selp.{kind}", kind, kind, kind, "pred") for kind in ("b16", "f32", "u64"))
    yield from (op(f"slct.b32.{kind}", "b32", "b32", "b32", kind) for kind in ("s32", "f32"))
    yield from (
        op(name, "pred", name[-3:])
        for name in spell("testp", "finite infinite number notanumber normal subnormal", "f32 f64")
    )


def _cvt(*parts):
    return (op(name, *name.split(".")[-2:]) for name in spell("cvt", *parts))


def integer_conversion():
    yield from _cvt("s8 u8 s16 s32 u32 s64 u64", "s8 u8 u16 s32 u32 s64")
    yield from _cvt("sat", "s8 u8 s16 u16", "s32 u32 s64")
    yield from _cvt("sat", "s32 u32", "s64 u64")
    yield from _cvt(ROUNDINGS, "f16 bf16 f32 f64", "s32 u32 s64 u64")
    yield from _cvt("rn", "f16 bf16 f32", "s16 u16")
    yield from _cvt("rn", "f16 f32", "s8 u8")
    yield from _cvt("rni rzi rmi rpi", "s32 u32 s64 u64", "f32 f64")
    yield from _cvt("rni", "s8 u8 s16 u16", "f16 f32 f64")
    yield from _cvt("rzi", "s16 s32 u32 s64", "f16 bf16")
    yield from _cvt("rpi.ftz", "s32", "f32")
    yield Form("cvt.s8.s32 d, a;", "b32", ("s32",))
    yield Form("cvt.s32.s8 d, a;", "b32", ("s32",))
    yield from (op(f"cvt.pack.sat.{kind}.s32", "b32", "s32", "s32") for kind in ("u16", "s16"))
    yield from (op(f"cvt.pack.sat.{kind}.s32.b32", "b32", "s32", "s32", "b32") for kind in "u8 s8 u4 s4 u2 s2".split())


def float_conversion():
    yield from _cvt(ROUNDINGS, "f16 bf16", "f32 f64")
    yield from _cvt(ROUNDINGS, "- ftz sat", "f32", "f64")
    yield from _cvt("f32 f64", "f16 bf16")
    yield from _cvt("- ftz", "f64", "f32")
    yield from _cvt("rn", "f16.bf16 bf16.f16")
    yield from _cvt("rni rzi rmi rpi", "f16.f16 bf16.bf16 f32.f32 f64.f64")
    yield from _cvt("sat ftz rpi.ftz", "f32.f32")
    yield from _cvt("rn rz", "relu satfinite", "f16 bf16", "f32")
    yield from _cvt("rna rn rz rna.satfinite rn.relu", "tf32", "f32")
    for name in spell("cvt", "rn rz", "- relu satfinite", "f16x2 bf16x2", "f32"):
        yield op(name, name.split(".")[-2], "f32", "f32")
    for relu, eight in itertools.product(("", ".relu"), ("e4m3x2", "e5m2x2")):
        yield op(f"cvt.rn.satfinite{relu}.{eight}.f32", "b16", "f32", "f32")
        yield op(f"cvt.rn.satfinite{relu}.{eight}.f16x2", "b16", "f16x2")
        yield op(f"cvt.rn{relu}.f16x2.{eight}", "f16x2", "b16")


def warp():
    for mode, bounds in (("up", (0, 0x1800)), ("down", (31, 0x181F)), ("bfly", (31, 0x101F)), ("idx", (31, 0x1C1F))):
        for lane, bound in itertools.product(("b", "5"), bounds):
            yield Form(f"shfl.sync.{mode}.b32 d|p, a, {lane}, {bound}, -1; @p not.b32 d, d;", "b32", ("b32", "lane"))
    halves = "mov.u32 %r9, %laneid; setp.lt.u32 p, %r9, 12; selp.b32 %r9, 0xfff, 0xfffff000, p; "
    for before, mask in (("", "-1"), (halves, "%r9")):
        yield Form(f"{before}vote.sync.ballot.b32 d, !a, {mask};", "b32", ("pred",))
        for mode in ("all", "any", "uni"):
            yield Form(
                f"{before}setp.{'eq' if mode == 'any' else 'ne'}.u32 p, a, 3; vote.sync.{mode}.pred d, p, {mask};",
                "pred",
                ("lane",),
            )
        for name in spell("add min max", "s32 u32") + spell("and or xor", "b32"):
            yield Form(f"{before}redux.sync.{name} d, a, {mask};", "b32", ("b32",))
        yield Form(f"{before}match.any.sync.b32 d, a, {mask};", "b32", ("lane",))
        yield Form(
            f"{before}setp.eq.u32 p, a, 3; selp.b64 %rd9, 1, 2, p; match.all.sync.b64 %r8|d, %rd9, {mask};",
            "pred",
            ("lane",),
        )
    yield Form(
        "mov.u32 d, 7; vote.sync.ballot.b32 %r9, !a, -1; @a bra L; vote.sync.ballot.b32 d, b, %r9; L:",
        "b32",
        ("pred", "pred"),
    )
    yield Form("elect.sync d|p, -1; @p add.u32 d, d, 100;", "b32", ())
    yield Form("movmatrix.sync.aligned.m8n8.trans.b16 d, a;", "b32", ("b32",))
    yield from (Form(f"mov.u32 d, %lanemask_{name};", "b32", ()) for name in ("eq", "lt", "le", "gt", "ge"))
    yield from (
        Form(f"bar.red.{name} d, 1, a;", name.split(".")[1], ("pred",)) for name in ("popc.u32", "and.pred", "or.pred")
    )


def atomic():
    names = spell("add", "u32 s32 u64 f32 f64 noftz.f16 noftz.bf16 noftz.f16x2 noftz.bf16x2") + spell("inc dec", "u32")
    names += spell("min max", "u32 s32 u64 s64") + spell("and or xor exch", "b32 b64") + spell("cas", "b16 b32 b64")
    for name, (space, place) in itertools.product(names, (("global", "%rd3"), ("shared", "%r3"))):
        kind = name.rpartition(".")[2]
        raw, rest = f"b{bits_of(kind)}", "b, c" if name.startswith("cas") else "b"
        text = (
            f"st.{space}.{raw} [{place}], a; atom.{space}.{name} d, [{place}], {rest}; ld.{space}.{raw} d, [{place}];"
        )
        yield Form(text, kind, (kind,) * 3)


FAMILIES = {
    family.__name__: list(family())
    for family in (
        *(integer, bits, video, single_precision, double_precision, half_precision, approximate, comparison),
        *(integer_conversion, float_conversion, warp, atomic),
    )
}


def _register_bits(kind):
    return max(bits_of(kind), 16)


def _code(form):
    lines = ["{", ".reg .pred p;"]
    for name, kind in zip("dabce", (form.result, *form.kinds), strict=False):
        lines.append(f".reg .{'pred' if kind == 'pred' else f'b{_register_bits(kind)}'} {name};")
    for n, (name, kind) in enumerate(zip("abce", form.kinds, strict=False)):
        load = f"ld.global.b{_register_bits(kind)} {'%r8' if kind == 'pred' else name}, [%rd2+{8 * n}];"
        lines.append(load + (f" setp.ne.u32 {name}, %r8, 0;" if kind == "pred" else ""))
    lines.append(form.text)
    result = "%r8" if form.result == "pred" else "d"
    lines += ["selp.u32 %r8, 1, 0, d;"] * (form.result == "pred")
    lines += [f"st.global.b{bits_of(form.result)} [%rd3], {result};", "}"]
    return "\n".join([*lines, "add.u64 %rd2, %rd2, %rd4; add.u64 %rd3, %rd3, %rd5;"])


def program(forms, count):
    """Its arguments are the operands, as (form, lane, 4), and the results, as (form, lane)."""
    inputs = np.zeros((len(forms), count, 4), np.uint64)
    for row, form in zip(inputs, forms, strict=True):
        random = np.random.RandomState(zlib.crc32(form.text.encode()))
        for n, kind in enumerate(form.kinds):
            row[:, n] = operands(kind, count, random)
    prologue = f"""
        .shared .align 8 .b8 slots[512];
        ld.param.u64 %rd2, [operands]; ld.param.u64 %rd3, [results];
        mov.u32 %r0, %tid.x; mov.u32 %r1, %ctaid.x; mov.u32 %r3, slots; mad.lo.u32 %r3, %r0, 8, %r3;
        mad.lo.u32 %r0, %r1, 64, %r0; mad.wide.u32 %rd2, %r0, 32, %rd2; mad.wide.u32 %rd3, %r0, 8, %rd3;
        mov.u64 %rd4, {32 * count}; mov.u64 %rd5, {8 * count};"""
    ptx = entry("\n".join([prologue, *map(_code, forms)]), ".param .u64 operands, .param .u64 results")
    return Program(ptx, [inputs, np.zeros(inputs.shape[:2], np.uint64)], (count // 64,), (64,))


def disagreements(form, ours, theirs):
    """The lanes whose results differ. PTX does not say which NaN an instruction gives, so all NaNs agree."""
    kind = "f32" if form.result == "tf32" else form.result.removesuffix("x2")
    if kind not in FLOATS:
        return np.flatnonzero(ours != theirs)
    info = ml_dtypes.finfo(FLOATS[kind])
    raw = [np.ascontiguousarray(x).view(f"u{info.bits // 8}").reshape(len(x), -1) for x in (ours, theirs)]
    with np.errstate(all="ignore"):
        a, b = (x.view(FLOATS[kind]).astype(np.float64) for x in raw)
        agree = (raw[0] == raw[1]) | (np.isnan(a) & np.isnan(b))
        if form.ulps or form.absolute:
            unit = np.ldexp(float(info.eps), np.maximum(np.frexp(b)[1] - 1, info.minexp))
            agree |= np.abs(a - b) <= np.maximum(form.ulps * unit, form.absolute)
    return np.flatnonzero(~agree.all(axis=1))
