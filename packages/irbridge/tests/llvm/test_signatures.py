import numpy as np
import pytest

from warpyard import irbridge, launcher
from warpyard.core import ArgumentError, ArraySpec, CompileError

TYPED = {
    "c": """#include <warpyard.h>
        typedef struct { float x, y, z, w; } __attribute__((aligned(16))) Four;
        typedef struct Node { struct Node *next; int value; } Node;
        enum Mode { OFF, ON };
        void kernel(const float *x, wy_half *h, const wy_bfloat16 *b, void *any, const Four *four, Node *node,
                    uint8_t small, int64_t large, bool flag, double real, wy_half narrow, enum Mode mode) {}""",
    "rs": """#![no_std] #![allow(unused)] use warpyard::*;
        #[repr(C, align(16))] pub struct Four { x: f32, y: f32, z: f32, w: f32 }
        #[repr(C)] pub struct Node { next: *mut Node, value: i32 }
        #[repr(u32)] pub enum Mode { Off, On }
        #[no_mangle] pub extern "C" fn kernel(x: *const f32, h: core::ptr::NonNull<F16>, b: Option<&BF16>,
            any: *mut core::ffi::c_void, four: &Four, node: *mut Node,
            small: u8, large: i64, flag: bool, real: f64, narrow: F16, mode: Mode) {}""",
    "zig": """const wy = @import("warpyard");
        const Four = extern struct { x: f32 align(16), y: f32, z: f32, w: f32 };
        const Node = extern struct { next: ?*Node, value: i32 };
        const Mode = enum(u32) { off, on };
        export fn kernel(x: [*]const f32, h: [*]f16, b: ?[*]const wy.BF16, any: *anyopaque, four: [*]const Four,
            node: *Node, small: u8, large: i64, flag: bool, real: f64, narrow: f16, mode: Mode) void {
            _ = .{ x, h, b.?[0], any, four[0], node.*, small, large, flag, real, narrow, mode };
        }""",
}
GOOD = {
    "x": ArraySpec(4, "float32"),
    "h": ArraySpec(4, "float16"),
    "b": None,
    "any": ArraySpec(4, "int16"),
    "four": ArraySpec(4, "float32"),
    "node": ArraySpec(16, "uint8"),
    **{"small": 255, "large": -(2**63), "flag": True, "real": 1, "narrow": 0.5, "mode": 1},
}


def test_names_types_and_constness(inline, suffix):
    kernel = inline(f"typed.{suffix}", TYPED[suffix])
    assert "; ".join(map(str, kernel.offline_call(**GOOD).signature)) == (
        "x: float32[...] r; h: float16[...] rw; b: bfloat16[...] r; any: any[...] rw; four: float32[...] r; "
        "node: any[...] rw; small: uint8; large: int64; flag: bool; real: float64; narrow: float16; mode: uint32"
    )
    for name, value, complaint in [
        ("x", ArraySpec(4, "float64"), "must hold float32"),
        ("h", ArraySpec(4, "bfloat16"), "must hold float16"),
        ("x", ArraySpec(4, "float32", strides=[2]), "contiguous"),
        ("x", 1.0, "must be an array"),
        ("four", ArraySpec(4, "float32", address=8), "aligned to 16"),
        ("small", 256, "range of uint8"),
        ("large", 0.5, "integer"),
    ]:
        with pytest.raises(ArgumentError, match=complaint):
            kernel.build(**{**GOOD, name: value})


def test_a_rust_reference_is_neither_null_nor_short(inline):
    kernel = inline("a.rs", '#![no_std] #[no_mangle] pub extern "C" fn kernel(x: &mut [f32; 8]) { x[7] = 1.0 }')
    for value, complaint in [(None, "must be an array"), (ArraySpec(7, "float32"), "8 elements")]:
        with pytest.raises(ArgumentError, match=complaint):
            kernel.build(value)


@pytest.mark.parametrize("abi", ["", 'extern "C"'])
def test_a_rust_slice_is_refused_with_advice(abi, inline):
    with pytest.raises(CompileError, match="a pointer and a length"):
        inline("a.rs", f"#![no_std] #[no_mangle] pub {abi} fn kernel(x: &mut [f32]) {{ x[0] = 1.0 }}")


def test_narrow_scalars_vectors_and_nested_structs_by_value(inline, run):
    code = """#include <warpyard.h>
        typedef float four __attribute__((vector_size(16)));
        typedef struct { struct { short x, y; } corners[2]; union { int i; float f; } u; } Mixed;
        typedef struct { struct { short x, y; } corners[2]; struct { float scale; } view; } Box;
        void kernel(wy_half h, wy_bfloat16 b, signed char c, four v, Box box, Mixed mixed, float *out) {
            out[0] = h, out[1] = b, out[2] = c, out[3] = v[3], out[4] = box.corners[1].x * box.view.scale;
            out[5] = mixed.u.f;
        }"""
    kernel, mixed = inline("a.c", code), np.float32([0, 0, 6.5]).tobytes()
    args = 0.5, -3, -128, (1, 2, 3, 4), [[(1, 2), (3, 4)], 0.5]
    assert list(run(kernel, *args, mixed, np.zeros(6, np.float32), grid=1, block=1)[0]) == [0.5, -3, -128, 4, 1.5, 6.5]
    with pytest.raises(ArgumentError, match="mixed.* must be a struct"):
        run(kernel, *args, (1, 2, 3, 4, 5), np.zeros(6, np.float32), grid=1, block=1)


def test_ir_without_debug_information_is_checked_by_size(inline, run):
    code = """%Pair = type { i32, double }
        define void @kernel(ptr readonly %from, ptr %0, i32 %n, ptr byval(%Pair) %pair) {
          %a = load i32, ptr %from
          %b = load i32, ptr %pair
          %c = add i32 %a, %b
          %d = xor i32 %c, %n
          store i32 %d, ptr %0
          ret void
        }"""
    kernel, pair = inline("a.ll", code), np.int32([20, 0, 0, 0]).tobytes()
    assert kernel.source.parameters == ["from", "arg1", "n", "pair"]
    for n in (-1, 2**32 - 1):
        assert run(kernel, np.int32([1]), np.int32([0]), n, pair, grid=1, block=1)[1] == ~21
    with pytest.raises(ArgumentError, match="16 bytes"):
        run(kernel, np.int32([1]), np.int32([0]), 0, pair[:12], grid=1, block=1)


def test_a_loaded_artifact_checks_and_packs_as_its_source_did(clang, tmp_path, run):
    code = "typedef struct { float a; int b; } S; void kernel(S s, float *out) { *out = s.a * s.b; }"
    built = irbridge.kernel("kernel", irbridge.Code("a.c", code)).build((0, 0), ArraySpec(1, "float32"))
    loaded = launcher.load(built.save(tmp_path / "a.wyk"))
    assert run(loaded, {"a": 1.5, "b": 4}, np.float32([0]), grid=1, block=1)[0] == 6
    with pytest.raises(ArgumentError, match="float32"):
        run(loaded, (1.5, 4), np.float64([0]), grid=1, block=1)


def test_a_tunable_may_not_change_the_signature(inline):
    kernel = inline("a.c", '#pragma kernel tune(T = "float", "double")\nvoid kernel(T *x) { *x = 1; }')
    with pytest.raises(CompileError, match="x of kernel changes with the configuration"):
        kernel.build(ArraySpec(1, "float32"), configs=[{"T": "double"}])


def test_rusts_restrict_is_a_typed_pointer_that_aliases_nothing(inline):
    code = """#![no_std] use warpyard::*;
        #[no_mangle] pub unsafe extern "C" fn kernel(x: POINTER, y: *mut f32) { *y = *x.add(1) }"""
    for pointer, cached in [("*const f32", False), ("Restrict<*const f32>", True)]:
        built = inline("a.rs", code.replace("POINTER", pointer)).build(GOOD["x"], GOOD["x"])
        assert str(built.signature[0]) == "x: float32[...] r"
        assert ("ld.global.nc" in built.variants[0].ptx) == cached
