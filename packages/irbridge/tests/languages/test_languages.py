import os
import re
import subprocess

import numpy as np
import pytest

from warpyard import irbridge
from warpyard.core import CompileError, UnsupportedError
from warpyard.irbridge import Code
from warpyard.irbridge.languages import language_of

# As cutransform's users write them: no library, and the supplied functions declared by hand.
PLAIN = {
    "c": """extern int threadIdxX(void), warpSize();
        extern unsigned blockIdxY(void), gridDimY(void);
        extern void __syncthreads(void);
        void kernel(int *x) { __syncthreads(); x[blockIdxY() * 2 + threadIdxX()] = warpSize() + gridDimY(); }""",
    "rs": """#![no_std]
        extern "C" { fn threadIdxX() -> u32; fn blockIdxY() -> u32; fn gridDimY() -> i32; fn warpSize() -> i32; }
        #[panic_handler] fn on_panic(_: &core::panic::PanicInfo) -> ! { loop {} }
        #[no_mangle] pub unsafe extern "C" fn kernel(x: *mut i32) {
            *x.offset((blockIdxY() * 2 + threadIdxX()) as isize) = warpSize() + gridDimY();
        }""",
    "zig": """extern fn threadIdxX() i32; extern fn blockIdxY() i32; extern fn gridDimY() i32; extern fn warpSize() i32;
        export fn kernel(x: [*c]i32) callconv(.c) void {
            x[@intCast(blockIdxY() * 2 + threadIdxX())] = warpSize() + gridDimY();
        }""",
}


def test_supplied_functions_declared_by_hand(inline, suffix, run):
    kernel = inline(f"kernel.{suffix}", PLAIN[suffix])
    assert list(run(kernel, np.zeros(7, np.int32), grid=(1, 3), block=2)[0]) == [35] * 6 + [0]


@pytest.mark.parametrize("level", ["-O0", "-O3"])
def test_bitcode_from_the_users_own_clang_command(level, clang, tmp_path, run):
    (tmp_path / "k.c").write_text(PLAIN["c"])
    command = [
        *language_of("k.c").compiler().command,
        "-cc1",
        level,
        "-triple=nvptx64-nvidia-cuda",
        "-target-cpu",
        "sm_86",
    ]
    if not command[0].endswith(("zig", "clang")):
        pytest.skip("needs a real clang")
    subprocess.run([*command, "-emit-llvm-bc", "-o", "kernel.bc", "k.c"], cwd=tmp_path, check=True)
    kernel = irbridge.kernel("kernel", tmp_path / "kernel.bc")
    assert list(run(kernel, np.zeros(2, np.int32), grid=1, block=2)[0]) == [33, 33]


@pytest.mark.parametrize("form", ["bc", "ll"])
def test_transformed_ir_is_input_again(form, clang, run):
    transformed = irbridge.translate(Code("k.c", PLAIN["c"]), to=form)
    kernel = irbridge.kernel("kernel", Code(f"k.{form}", transformed))
    assert list(run(kernel, np.zeros(2, np.int32), grid=1, block=2)[0]) == [33, 33]


def test_five_languages_link_into_one_kernel(needs, run):
    sources = [
        Code("main.c", "int from_cpp(int); void start(int *x) { *x = from_cpp(*x); }"),
        Code("b.cpp", 'extern "C" int from_rust(int); extern "C" int from_cpp(int x) { return from_rust(x) * 2; }'),
        Code(
            "c.rs",
            '#![no_std] extern "C" { fn from_zig(x: i32) -> i32; }\n'
            '#[no_mangle] pub unsafe extern "C" fn from_rust(x: i32) -> i32 { from_zig(x) + 3 }',
        ),
        Code("d.zig", "extern fn from_ir(i32) i32; export fn from_zig(x: i32) i32 { return from_ir(x) * 5; }"),
        Code("e.ll", "define i32 @from_ir(i32 %x) {\n%y = sub i32 %x, 7\nret i32 %y\n}"),
    ]
    for source in sources:
        needs(source.name)
    assert run(irbridge.kernel("start", sources), np.int32([11]), grid=1, block=1)[0] == ((11 - 7) * 5 + 3) * 2


def test_files_that_disagree_do_not_link(clang):
    caller = Code("a.c", "float f(float); void kernel(float *x) { *x = f(*x); }")
    with pytest.raises(CompileError, match=r"a\.c declares f as float \(float\), but b\.c defines it as double"):
        irbridge.kernel("kernel", caller, Code("b.c", "double f(double x) { return x; }"))
    with pytest.raises(CompileError, match="multiply defined"):
        irbridge.kernel("kernel", caller, Code("b.c", "void kernel(float *x) {}"))
    with pytest.raises(CompileError, match=r"a\.c:1: function f is not defined"):
        irbridge.translate(caller)


def test_the_naming_rule(clang):
    code = Code(
        "a.c",
        "static int kernel_own(void) { return 1; } void kernel(int *x) { *x = kernel_own(); }"
        "void kernelB(void) {} void other(void) {}",
    )
    assert list(irbridge.kernels(code)) == ["kernel", "kernelB"]
    with pytest.raises(
        CompileError, match="no kernel named kernal; the exported functions are: kernel, kernelB, other"
    ):
        irbridge.kernel("kernal", code)


def test_cpp_with_its_standard_library_and_mangled_names(inline, run):
    code = """#include <algorithm>
        #include <array>
        #include <bit>
        #include <cassert>
        #include <cmath>
        #include <cstdint>
        #include <cstdio>
        #include <limits>
        #include <type_traits>
        #include <warpyard.h>
        namespace demo {
        struct Base { float offset; };
        struct Settings : Base { static constexpr int unused = 1; std::int32_t bits; };
        template <class U> U twice(U x) { static_assert(std::is_floating_point_v<U>); return x + x; }
        void kernel_mix(const std::array<float, 3> &x, Settings settings, float *out) {
            out[0] = twice(*std::max_element(x.begin(), x.end())) + settings.offset;
            out[1] = std::sqrt(x[0]) + std::popcount(unsigned(settings.bits)) + wy_shuffle(x[1], 0);
            out[2] = std::isnan(x[2]) ? 0 : std::numeric_limits<float>::max();
        }
        }"""
    kernel = inline("a.cpp", code, "kernel_mix")
    out = run(kernel, np.float32([4, 9, 1]), (0.5, 7), np.zeros(3, np.float32), grid=1, block=1)[1]
    assert list(out) == [18.5, 14, np.finfo(np.float32).max]
    assert list(irbridge.kernels(Code("a.cpp", code))) == ["demo::kernel_mix"]
    with pytest.raises(CompileError, match="names 2 functions"):
        inline("a.cpp", "void kernel(int *) {} void kernel(float *) {}")


def test_every_function_of_the_maths_header_resolves(clang):
    from warpyard.irbridge.llvm.maths import FUNCTIONS

    values = {"float": "(float)*d", "double": "*d", "i32": "(int)*d", "i64": "(long)*d", "ptr": "(void *)d"}
    calls = [
        f"{'' if body.returns == 'void' else '*d = '}{name}({', '.join(values[kind] for kind in body.parameters)});"
        for name, body in FUNCTIONS.items()
        if not name.startswith(("j0", "j1", "y0", "y1", "powi"))
    ]
    code = "#include <math.h>\n#include <stdlib.h>\nvoid kernel(volatile double *d) {\n" + "\n".join(calls) + "}"
    assert len(calls) > 120
    assert ".extern" not in irbridge.translate(Code("a.c", code))


MARKED = {
    "c": "__attribute__((nvptx_kernel)) void scale(float *x) { *x *= 3; }",
    "zig": "export fn scale(x: *f32) callconv(.kernel) void { x.* *= 3; }",
}


@pytest.mark.parametrize("ending", MARKED)
def test_a_function_that_its_language_marks_is_a_kernel(ending, needs, run):
    needs(f"a.{ending}")
    assert run(irbridge.kernels(Code(f"a.{ending}", MARKED[ending]))["scale"], np.float32([2]), grid=1, block=1)[0] == 6


def test_a_compile_error_names_the_line_and_no_scratch_folder(inline, suffix):
    broken = {
        "c": "void kernel(void) { oops; }",
        "rs": "pub fn kernel() { oops; }",
        "zig": "export fn kernel() void { oops; }",
    }
    with pytest.raises(CompileError, match=rf"(?s)bad\.{suffix}:3:\d+.*oops") as caught:
        inline(f"bad.{suffix}", "\n\n" + broken[suffix])
    assert "warpyard-" not in str(caught.value)


def test_warnings_are_kept_with_the_variant(inline):
    artifact = inline("a.c", "void kernel(int n) { n == 1; }").build(1)
    assert "a.c:1:24: warning" in artifact.variants[0].notes[0]


def test_what_a_host_rustc_would_get_wrong_is_refused(inline, run):
    code = """#![no_std]
        // cfg(target_arch) in a comment is no use of it.
        #[no_mangle] pub extern "C" fn kernel(x: &mut u8) { *x = cfg!(target_arch = "nvptx64") as u8 }"""
    inline("a.rs", code.replace("cfg!(target_arch", "cfg!(target_endian").replace("nvptx64", "little"))
    if language_of("a.rs").compiler().cross:
        assert run(inline("a.rs", code), np.uint8([0]), grid=1, block=1)[0] == 1
    else:
        with pytest.raises(UnsupportedError, match=r"a\.rs:3: .*rustup target add"):
            inline("a.rs", code)


def test_a_named_compiler(clang, tmp_path, monkeypatch):
    wrapper = tmp_path / "my clang"
    wrapper.write_text(f'#!/bin/sh\nexec {" ".join(language_of("a.c").compiler().command)} "$@" -DWHO=4242\n')
    wrapper.chmod(0o755)
    code = Code("a.c", "void kernel(int *x) { *x = WHO; }")
    assert "4242" in irbridge.translate(code, compiler=wrapper)
    with pytest.raises(CompileError, match="not found"):
        irbridge.translate(code, compiler=tmp_path / "absent")
    with pytest.raises(CompileError, match="needs clang"):
        irbridge.translate(code, compiler={"c": "true"})
    monkeypatch.setenv("WARPYARD_CC", str(wrapper))
    assert "4242" in irbridge.translate(code)


@pytest.mark.parametrize(
    ("order", "expected"),
    [("RELAXED", "atom"), ("ACQUIRE", "atom fence"), ("RELEASE", "fence atom"), ("SEQ_CST", "fence atom fence")],
)
def test_an_atomic_keeps_its_memory_order(order, expected, clang):
    ptx = irbridge.translate(
        Code("a.c", f"void kernel(int *x) {{ x[1] = __atomic_fetch_add(x, 1, __ATOMIC_{order}); }}")
    )
    assert re.findall(r"^\s*(atom|fence)\.", ptx, re.MULTILINE) == expected.split()


@pytest.mark.skipif("ZIG_0_10" not in os.environ, reason="set ZIG_0_10 to the program of the ziglang 0.10 wheel")
def test_the_zig_of_cutransforms_day(run):
    code = """extern fn threadIdxX() i32;
        export fn kernel(x: [*]u32) callconv(.C) void { x[@intCast(usize, threadIdxX())] += 4; }
        pub export fn _start() callconv(.C) void {}"""
    kernel = irbridge.kernel("kernel", Code("a.zig", code), compiler=os.environ["ZIG_0_10"])
    assert list(run(kernel, np.uint32([1, 2]), grid=1, block=2)[0]) == [5, 6]
