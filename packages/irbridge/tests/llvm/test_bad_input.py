"""LLVM aborts, exits or stays silent on each of these. The caller gets an error that names the cause, or a kernel."""

import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
import pytest

from warpyard import irbridge
from warpyard.core import CompileError, WarpyardError
from warpyard.irbridge.llvm import client


def module(body="", outside=""):
    return f"define void @kernel(ptr %p) {{\n{body}\nret void\n}}\n{outside}\n"


def apply(kind, operation, result=None):
    return f"%a = load {kind}, ptr %p\n%b = {operation}\nstore {result or kind} %b, ptr %p"


def translate(text, **how):
    return irbridge.translate(irbridge.Code("bad.bc" if isinstance(text, bytes) else "bad.ll", text), **how)


def bitcode():
    body = "%t = call i32 @threadIdxX()\n%q = getelementptr i32, ptr %p, i32 %t\nstore i32 123, ptr %q"
    return llvm.parse_assembly(module(body, "declare i32 @threadIdxX()")).as_bitcode()


DEBUG_FLAG = '!llvm.module.flags = !{!0}\n!0 = !{i32 2, !"Debug Info Version", i32 3}'
CONSTRUCTOR = "@llvm.global_ctors = appending global [1 x {i32, ptr, ptr}] [{i32, ptr, ptr} {i32 1, ptr @f, ptr null}]"
UNDOMINATED = "store i32 %late, ptr %p\n%late = load i32, ptr %p"

REFUSED = {
    "x86 intrinsic": (module("call void @llvm.x86.sse2.pause()"), "llvm.x86.sse2.pause .* another processor"),
    "fp128": (module(apply("fp128", "fmul fp128 %a, %a")), "no fp128 arithmetic"),
    "x86_fp80": (module(apply("x86_fp80", "fmul x86_fp80 %a, %a")), "no x86_fp80 arithmetic"),
    "i128 to float": (module(apply("i128", "sitofp i128 %a to float", "float")), "between i128 and floats"),
    "shared initialiser": (
        module("store ptr addrspace(3) @s, ptr %p", "@s = addrspace(3) global i32 7"),
        "s has an init",
    ),
    "cyclic globals": (module("store ptr @a, ptr %p", "@a = global ptr @b\n@b = global ptr @a"), "point at each other"),
    "thread-local": (module("store ptr @t, ptr %p", "@t = thread_local global i32 0"), "t is thread-local"),
    "invalid with debug flag": (module(UNDOMINATED, DEBUG_FLAG), "does not dominate"),
    "invalid": (module(UNDOMINATED), "does not dominate"),
    "constructor": (module("", CONSTRUCTOR + "\ndefine void @f() {\nret void\n}"), "global constructors"),
    "x86 constraint": (module('call void asm sideeffect "nop", "{ax}"(i32 1)'), "constraint"),
    "x86 assembly": (module('call void asm sideeffect "nop", "~{dirflag}"()'), "is for a CPU"),
    "bad PTX assembly": (module('call void asm sideeffect "frobnicate;", ""()'), "frobnicate"),
    "syntax": (module("frobnicate"), r"bad\.ll:2:1"),
    "undefined function": (module("call void @missing()", "declare void @missing()"), "missing is not defined"),
    "unknown intrinsic": (
        module("call void @llvm.nvvm.nope()", "declare void @llvm.nvvm.nope()"),
        "no intrinsic llvm.nvvm.nope",
    ),
    "non-void kernel": ("define i32 @kernel_x() {\nret i32 0\n}", "kernel_x returns i32"),
    "variadic kernel": ("define void @kernel(i32 %a, ...) {\nret void\n}", "variable number"),
    "wrong triple": ('target triple = "x86_64-pc-linux-gnu"\n' + module(), "compiled for x86_64"),
    "32-bit triple": ('target triple = "nvptx-nvidia-cuda"\n' + module(), "compiled for nvptx-"),
    "32-bit layout": ('target datalayout = "e-p:32:32"\n' + module(), "32-bit pointers"),
    "empty text": ("", "is empty"),
    "empty bitcode": (b"", "is empty"),
    "text as bitcode": (module().encode(), "not valid IR"),
    "no kernel": ("define void @Kernel() {\nret void\n}", "begins with `kernel`.*: Kernel"),
    "undefined global": (module("store ptr @g, ptr %p", "@g = external global i32"), "global g is not defined"),
    "mistyped supplied": (module("", "declare i64 @threadIdxX()"), r"declared as i64 \(\), .* is i32 \(\)"),
    "mistyped maths": (module("", "declare double @sinf(double)"), r"sinf is declared as double"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused_with_its_cause(case):
    text, cause = REFUSED[case]
    with pytest.raises(CompileError, match=f"(?s){cause}"):
        translate(text)


def test_an_intrinsic_too_new_for_the_target():
    text = module("call void @llvm.nvvm.barrier.cluster.arrive()")
    with pytest.raises(CompileError, match=r"(?s)cluster\.arrive.*newer target"):
        translate(text, target="sm_80")
    assert "barrier.cluster.arrive" in translate(text, target="sm_90")


def test_the_ptx_version_rises_only_when_the_code_needs_it():
    assert ".version 8.0" in translate(module())
    assert ".version 9.0" in translate(
        module(apply("i64", 'call i64 asm "mov.u64 $0, %current_graph_exec; .reg .b128 q;", "=l"()'))
    )
    assert ".target sm_120" in translate(module(), target="sm_120")


def test_an_unknown_target():
    with pytest.raises(WarpyardError, match="sm_99"):
        translate(module(), target="sm_99")


FACTORIAL = """define i64 @f(i64 %n) noinline {
%end = icmp ult i64 %n, 2
br i1 %end, label %base, label %more
base:
ret i64 1
more:
%m = sub i64 %n, 1
%r = call i64 @f(i64 %m)
%s = urem i64 1000003, %r
%t = add i64 %s, %n
ret i64 %t
}"""
BODY = module(apply("i64", "add i64 %a, 1"))
ALIASED = "@kernel = alias void (ptr), ptr @file.body\n" + BODY.replace("void @kernel", "internal void @file.body")
INNER = BODY.replace("void @kernel", "ptx_kernel void @kernel_inner")
DYNAMIC = """%n = load i64, ptr %p
%m = alloca i64, i64 %n
store volatile i64 9, ptr %m
%v = load volatile i64, ptr %m
store i64 %v, ptr %p"""

WORKING = {
    "alias to a kernel": (ALIASED, [5, 0], [6, 0]),
    "kernel calling a kernel": (module("call ptx_kernel void @kernel_inner(ptr %p)\n" * 2, INNER), [5, 0], [7, 0]),
    "i128 multiply": (module(apply("i128", "mul i128 %a, %a")), [2**40, 0], [0, 2**16]),
    "i128 divide": (module(apply("i128", "udiv i128 %a, 3")), [2, 1], [(2**64 + 2) // 3, 0]),
    "recursion": (module(apply("i64", "call i64 @f(i64 %a)"), FACTORIAL), [4, 0], [1000003 % (1000003 % 2 + 3) + 4, 0]),
    "dynamic alloca": (module(DYNAMIC), [3, 0], [9, 0]),
}


@pytest.mark.parametrize("case", WORKING)
def test_made_to_work(case, inline, run):
    text, given, expected = WORKING[case]
    assert list(run(inline("odd.ll", text), np.uint64(given), grid=1, block=1)[0]) == expected


def test_a_dot_in_a_kernel_name(inline, run):
    kernel = inline("odd.ll", module("store i8 4, ptr %p").replace("@kernel", "@kernel.x"), "kernel.x")
    assert run(kernel, np.int8([0]), grid=1, block=1)[0] == 4


@pytest.mark.parametrize("kind", ["float", "double", "half", "<2 x float>"])
def test_maths_intrinsics(kind, inline, run):
    tag = {"float": "f32", "double": "f64", "half": "f16", "<2 x float>": "v2f32"}[kind]
    element, lanes = np.dtype(f"float{tag[-2:]}"), 2 if "v" in tag else 1
    x = np.array([2.75, 0.4][:lanes], element)
    wide = x.astype(float)
    single = {"sin": np.sin, "exp": np.exp, "log": np.log, "log2": np.log2, "tanh": np.tanh, "atan": np.arctan}
    steps = [f"call {kind} @llvm.{name}.{tag}({kind} %x)" for name in single]
    steps += [
        f"call {kind} @llvm.pow.{tag}({kind} %x, {kind} %x)",
        f"call {kind} @llvm.powi.{tag}.i32({kind} %x, i32 %n)",
    ]
    steps += [f"extractvalue {{{kind}, {kind}}} %{pair}, {at}" for pair in ("sincos", "modf") for at in (0, 1)]
    expected = [f(wide) for f in single.values()] + [wide**wide, wide**3, np.sin(wide), np.cos(wide), *np.modf(wide)]
    body = [f"%x = load {kind}, ptr %p"]
    body += [f"%{pair} = call {{{kind}, {kind}}} @llvm.{pair}.{tag}({kind} %x)" for pair in ("sincos", "modf")]
    for at, step in enumerate(steps):
        body += [
            f"%v{at} = {step}",
            f"%p{at} = getelementptr {kind}, ptr %p, i32 {at}",
            f"store {kind} %v{at}, ptr %p{at}",
        ]
    kernel = inline("maths.ll", module("\n".join(body)).replace("(ptr %p)", "(ptr %p, i32 %n)"))
    (out,) = run(kernel, np.tile(x, (len(steps), 1)), 3, grid=1, block=1)
    np.testing.assert_allclose(out, expected, rtol=4 * float(np.finfo(element).eps))


def test_zeros_for_shared_memory_are_a_warning():
    text = module("%v = load i32, ptr addrspace(3) @s\nstore i32 %v, ptr %p", "@s = addrspace(3) global i32 0")
    with pytest.warns(UserWarning, match="s is declared as zeros"):
        translate(text)


def test_empty_bodies_are_an_option_and_only_for_void_functions():
    with pytest.warns(UserWarning, match="missing is not defined"):
        assert "missing" not in translate(REFUSED["undefined function"][0], stub_undefined=True)
    with pytest.raises(CompileError, match="value is not defined"):
        translate(module(apply("i32", "call i32 @value()"), "declare i32 @value()"), stub_undefined=True)


def test_truncated_bitcode():
    whole = bitcode()
    for size in range(1, len(whole) // 2, 97):
        with pytest.raises(CompileError, match="not valid IR"):
            translate(whole[:size])


def test_300_one_bit_corruptions(tmp_path):
    whole, refusals = bitcode(), []
    for bit in random.Random(1).sample(range(8 * len(whole)), 300):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            assert ".entry" in translate(bytes(damaged))
        except WarpyardError as error:
            refusals.append(str(error))
    assert 50 < len(refusals) < 300
    assert all(len(text) > len("bad.bc: LLVM stopped: ") for text in refusals)
    assert ".entry kernel" in translate(whole)


def test_a_killed_child_is_replaced():
    translate(module())
    for child in [idle.process for idle in client._pool._idle]:
        os.kill(child.pid, signal.SIGKILL)
        child.wait()
    assert ".entry kernel" in translate(module())


def test_threads_do_not_get_each_others_answers():
    with ThreadPoolExecutor(3) as pool:
        outputs = pool.map(lambda n: translate(module(f"store i32 {n}, ptr %p")), range(7000, 7009))
    assert [str(7000 + at) in ptx for at, ptx in enumerate(outputs)] == [True] * 9
