import numpy as np
import pytest

from warpyard import irbridge
from warpyard.core import ArgumentError, CompileError

DIRECTIVES = "pragma kernel tune(STEP = 3, 5) problem_size(n) block_size(4) buffers(x[n]) restriction(n % STEP != 1)"
FILL = {
    "c": f"""#include <warpyard.h>
#{DIRECTIVES}
void kernel(int n, T *x) {{
    char sized[STEP * 2];
    if (wy_global_x() < n) x[wy_global_x()] = ON ? sizeof sized + SHIFT + HALF : 0;
}}""",
    "rs": f"""#![no_std]
use warpyard::*;
const SHIFT: i8 =
    0;
// {DIRECTIVES}
#[no_mangle]
pub unsafe extern "C" fn kernel(n: u32, x: *mut T) {{
    let shift: i8 = SHIFT;
    let value = if ON {{ [0u8; STEP * 2].len() as f32 + shift as f32 + HALF }} else {{ 0.0 }};
    if global_x() < n as usize {{ *x.add(global_x()) = T::from_f32(value) }}
}}""",
    "zig": f"""const wy = @import("warpyard");
const SHIFT: i8 = 0;
// {DIRECTIVES}
export fn kernel(n: u32, x: [*]T) void {{
    const value = if (ON) @as(f32, @sizeOf([STEP * 2]u8) + SHIFT) + HALF else 0;
    if (wy.globalX() < n) x[wy.globalX()] = wy.fromF32(T, value);
}}""",
}


def test_tunables_and_constants_reach_the_source(inline, suffix, run):
    kernel = inline(f"a.{suffix}", FILL[suffix], constants={"T": np.float16, "ON": True, "SHIFT": -2, "HALF": 0.5})
    x = np.zeros(10, np.float16)
    assert list(run(kernel, 9, x)[0]) == [4.5] * 9 + [0]
    assert list(run(kernel, 9, x, config={"STEP": 5})[0]) == [8.5] * 9 + [0]
    with pytest.raises(ArgumentError, match="12 elements"):
        run(kernel, 12, x)
    with pytest.raises(ArgumentError, match="n % 5"):
        run(kernel, 6, x, config={"STEP": 5})


def test_directives_from_python_tune_plain_ir(inline, run):
    code = """@VALUE = external constant i32
        @SCALE = external addrspace(4) constant float
        declare i32 @threadIdxX()
        define void @kernel(ptr %x) {
          %t = call i32 @threadIdxX()
          %p = getelementptr float, ptr %x, i32 %t
          %v = load i32, ptr @VALUE
          %s = load float, ptr addrspace(4) @SCALE
          %f = sitofp i32 %v to float
          %r = fmul float %f, %s
          store float %r, ptr %p
          ret void
        }"""
    kernel = inline("a.ll", code, directives="tune(VALUE = 1, -2) grid_size(1) block_size(2)", constants={"SCALE": 0.1})
    np.testing.assert_array_equal(
        run(kernel, np.zeros(3, np.float32), config={"VALUE": -2})[0], np.float32([-0.2, -0.2, 0])
    )
    with pytest.raises(CompileError, match="VALUE as i32, which cannot hold 4294967296"):
        inline("a.ll", code, constants={"VALUE": 2**32, "SCALE": 1})


def test_only_the_lines_before_a_kernel_are_its_own(inline):
    code = r"""
        /*
        #pragma kernel tune(COMMENTED = 1, 2)
        */
        // #pragma kernel tune(ALSO = 1, 2)
        const char *text = "/*";
        #pragma kernel tune(A = 1, 2) \
                       tune(B = 3, 4) // why
        __attribute__((used)) void kernel(int *x) { *x = A + B; }
        #pragma kernel_tuner tune(C = 5, 6)
        void kernel_other(int *x) { *x = C; }"""
    assert inline("a.c", code).source.directives.space.names == ["A", "B"]
    assert inline("a.c", code, "kernel_other").source.directives.space.names == ["C"]


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("\n#pragma kernel blok_size(4)\nvoid kernel(int n) {}", r"a\.cpp:2:16: unknown directive.*block_size"),
        ("#pragma kernel problem_size(m)\nvoid kernel(int n) {}", r"a\.cpp:1:29: unknown name 'm'"),
        ("#pragma kernel buffers(n[4])\nvoid kernel(int n) {}", "n is not a pointer"),
        ("#pragma kernel block_size(4)\nint x;\nvoid kernel(int n) {}", "just before a kernel"),
        ("#pragma kernel tune(N = 1, 2)\ntemplate <int N> void kernel(int n) {}", "cannot be a template"),
        ('#pragma kernel tune(T = "int; int y", "long")\nvoid kernel(int n) {}', "must be the name of a type"),
    ],
)
def test_bad_directives(code, complaint, inline):
    with pytest.raises(CompileError, match=complaint):
        inline("a.cpp", code)


@pytest.mark.parametrize(
    "constants", [{"A B": 1}, {"A": None}, {"A": float("nan")}, {"A": [1]}, {"A": "1\n#error"}, {"N": 2}]
)
def test_bad_constants(constants, inline):
    with pytest.raises(CompileError, match="constant"):
        inline("a.c", "#pragma kernel tune(N = 1, 2)\nvoid kernel(int n) {}", constants=constants)


def test_one_module_needs_one_value_for_each_tunable(clang):
    code = irbridge.Code(
        "a.c",
        "#pragma kernel tune(N = 701, 2)\nvoid kernel_a(int *x) { *x = N; }\n"
        "#pragma kernel tune(N = 702, 2)\nvoid kernel_b(int *x) { *x = N; }",
    )
    with pytest.raises(CompileError, match="N defaults to 702 in kernel_b and to 701"):
        irbridge.translate(code)
    assert "702" in irbridge.translate(code, names=["kernel_b"])
    assert irbridge.translate(code, constants={"N": 703}).count("703") == 2


def test_a_comment_continues_after_a_backslash(inline):
    code = """// pragma kernel tune(A = 1, 2) \\
        // tune(B = 3, 4) \\
        // pragma kernel tune(C = 5, 6)
        export fn kernel(x: *i32) void { x.* = A + B + C; }"""
    assert inline("a.zig", code).source.directives.space.names == ["A", "B", "C"]


def test_a_large_block_gets_few_enough_registers(inline, run):
    code = """#include <warpyard.h>
        #pragma kernel tune(BLOCK = 32, 1024) block_size(BLOCK) grid_size(1)
        void kernel(volatile int *x) {
            int held[100], t = wy_thread_x();
            _Pragma("unroll") for (int i = 0; i < 100; i++) held[i] = x[i * BLOCK + t];
            _Pragma("unroll") for (int i = 0; i < 100; i++) x[i * BLOCK + t] = held[99 - i];
        }"""
    kernel, x = inline("a.c", code), np.arange(100 * 1024, dtype=np.int32).reshape(100, 1024)
    small, large = (variant.resources.registers for variant in kernel.build(x).variants)
    assert small > 64 >= large
    np.testing.assert_array_equal(run(kernel, x, config={"BLOCK": 1024})[0], x[::-1])


C_KERNEL = "#pragma kernel tune(N = 8, 3) problem_size(1)\nvoid kernel(int *x) { INSIDE *x = N * 100 + __LINE__; }"


@pytest.mark.parametrize(
    ("before", "inside"),
    [("#define N 8", ""), ("static const int N = 8;", ""), ("enum { N = 8 };", ""), ("", "const int N = 8;")],
)
def test_a_tunable_sets_the_macro_or_constant_of_its_name(before, inside, inline, run):
    kernel = inline("a.c", f"{before}\n{C_KERNEL.replace('INSIDE', inside)}")
    assert run(kernel, np.zeros(1, np.int32), config={"N": 3})[0] == [303]


@pytest.mark.parametrize(
    "texts",
    [
        {"a.c": '#include "sizes.h"\n#pragma kernel D\nvoid kernel(int *x) { *x = N; }', "sizes.h": "#define N 8"},
        {
            "a.rs": "#![no_std]\nmod sizes;\nuse sizes::N;\n// pragma kernel D\n"
            '#[no_mangle] pub unsafe extern "C" fn kernel(x: *mut i32) { *x = N }',
            "sizes.rs": "pub const N: i32 = 8;",
        },
        {
            "a.rs": "#![no_std]\n// pragma kernel D\n"
            "#[no_mangle] pub extern \"C\" fn kernel<'a>(x: &'a mut i32) {\n    const N: i32 = 8;\n    *x = N\n}"
        },
        {
            "a.zig": '// pragma kernel D\nexport fn kernel(x: *i32) void { x.* = @import("sizes.zig").N; }',
            "sizes.zig": "pub const N = 8;",
        },
    ],
)
def test_a_tunable_reaches_other_files_and_the_kernel_s_body(texts, tmp_path, run):
    for name, text in texts.items():
        (tmp_path / name).write_text(text.replace("kernel D", "kernel tune(N = 8, 3) problem_size(1)"))
    kernel = irbridge.kernel("kernel", tmp_path / next(iter(texts)))
    assert run(kernel, np.zeros(1, np.int32), config={"N": 3})[0] == [3]


def test_directives_stand_as_they_may_in_cuda(inline):
    code = """/* first */ #pragma \\
            kernel tune(A = 1, 2)
        #define UNRELATED ;
        #pragma kernel_tuner tune(B = 3, 4)
        void kernel(int *x) { *x = A + B; }"""
    assert inline("a.c", code).source.directives.space.names == ["A", "B"]
