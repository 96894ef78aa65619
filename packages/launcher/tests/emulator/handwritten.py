"""Hand-written PTX for the matrix and copy instructions. Small integers make every product and sum exact."""

import itertools
import math
from functools import partial

import ml_dtypes
import numpy as np

from warpyard.core import TensorMapFields

from .runners import Program, entry

ELEMENTS = {
    **{"f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "f32": np.float32, "f64": np.float64},
    **{"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "s8": np.int8, "u8": np.uint8},
    **{"s4": np.uint8, "u4": np.uint8, "s32": np.int32},
}
POINTERS = ".param .u64 input, .param .u64 output"
PROLOGUE = """
    .shared .align 1024 .b8 tile[40960]; .shared .align 8 .b64 bar;
    ld.param.u64 %rd0, [input]; ld.param.u64 %rd1, [output];
    mov.u32 %r150, %tid.x; mov.u32 %r151, tile; mov.u32 %r152, bar; setp.eq.u32 %p0, %r150, 0;
"""


def small_numbers(kind, nbytes, seed):
    dtype, random = np.dtype(ELEMENTS[kind]), np.random.RandomState(seed)
    low, high = (0, 256) if dtype in (np.int8, np.uint8) else (-3, 4)
    return random.randint(low, high, nbytes // dtype.itemsize).astype(dtype).view(np.uint8)


def vector(first, count, prefix="%r"):
    return "{" + ", ".join(f"{prefix}{first + n}" for n in range(count)) + "}"


def each_thread(instruction, first, count, base, threads, offset=0, size=4, prefix="%r"):
    """Loads or stores registers, which lie in memory as (register, thread)."""
    lines = [f"mad.wide.u32 %rd2, %r150, {size}, {base};"]
    for n in range(count):
        register, address = f"{prefix}{first + n}", f"[%rd2+{offset + n * threads * size}]"
        lines.append(
            f"{instruction}.global.b{8 * size} "
            + ", ".join((register, address)[:: 1 if instruction == "ld" else -1])
            + ";"
        )
    return "\n".join(lines) + "\n"


def copy_tile(inwards, nbytes, threads):
    """All threads copy between the start of the tile and the input or the output."""
    move = (
        "ld.global.b32 %r153, [%rd3]; st.shared.b32 [%r154], %r153;"
        if inwards
        else "ld.shared.b32 %r153, [%r154]; st.global.b32 [%rd3], %r153;"
    )
    return f"""{{
        shl.b32 %r155, %r150, 2;
        LOOP: add.u32 %r154, %r151, %r155; mad.wide.u32 %rd3, %r155, 1, {"%rd0" if inwards else "%rd1"};
        {move}
        add.u32 %r155, %r155, {4 * threads}; setp.lt.u32 %p1, %r155, {nbytes}; @%p1 bra LOOP;
        fence.proxy.async; bar.sync 0;
    }}"""


def mma(shape, d, a, b, counts):
    a_count, b_count, c_count = counts
    size, prefix = (8, "%d") if a == "f64" else (4, "%r")
    total, suffix = sum(counts), ".satfinite" if a == "s8" else ""
    body = ".reg .f64 %d<32>;" + PROLOGUE + each_thread("ld", 0, total, "%rd0", 32, 0, size, prefix)
    parts = [
        vector(first, count, prefix)
        for first, count in ((20, c_count), (0, a_count), (a_count, b_count), (total - c_count, c_count))
    ]
    body += f"mma.sync.aligned.{shape}.row.col{suffix}.{d}.{a}.{b}.{d} {', '.join(parts)};\n"
    body += each_thread("st", 20, c_count, "%rd1", 32, 0, size, prefix)
    data = [
        small_numbers(kind, 32 * size * count, n) for n, (kind, count) in enumerate(zip((a, b, d), counts, strict=True))
    ]
    return Program(entry(body, POINTERS), [np.concatenate(data), np.zeros(32 * size * c_count, np.uint8)])


def matrix_copy(name, count, transposed):
    opcode = f"{name}.sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16"
    body = (
        PROLOGUE
        + copy_tile(True, 512, 32)
        + "mul.lo.u32 %r9, %r150, 5; and.b32 %r9, %r9, 31; mad.lo.u32 %r9, %r9, 16, %r151;\n"
    )
    if name == "ldmatrix":
        body += f"{opcode} {vector(0, count)}, [%r9];\n" + each_thread("st", 0, count, "%rd1", 32)
    else:
        body += (
            each_thread("ld", 0, count, "%rd0", 32, 512)
            + f"{opcode} [%r9], {vector(0, count)}; bar.sync 0;"
            + copy_tile(False, 512, 32)
        )
    return Program(entry(body, POINTERS), [np.arange(512, dtype=np.uint16), np.zeros(256, np.uint16)])


def wgmma(
    d="f32", a="f16", b="f16", n=16, swizzle=128, flips=(0, 0), registers=False, scales=(1, 1), keep=1, start=0, phase=0
):
    """Shared memory is all random and the two strides differ, so that any wrong address shows."""
    k, count = 32 // np.dtype(ELEMENTS[a]).itemsize, n // (4 if d == "f16" else 2)
    mode = (0, 128, 64, 32).index(swizzle)
    descriptor = (start >> 4) | (2048 >> 4) << 16 | (1024 >> 4) << 32 | phase << 49 | mode << 62
    tail = [*scales] * (d != "s32") + [*flips[registers:]] * (k == 16)
    operands = [vector(0, count), vector(140, 4) if registers else "%rd4", "%rd5", "%p2", *map(str, tail)]
    body = PROLOGUE + copy_tile(True, 40960, 128)
    body += each_thread("ld", 140, 4, "%rd0", 128) + each_thread("ld", 0, count, "%rd1", 128)
    body += f"""
        shr.u32 %r156, %r151, 4; cvt.u64.u32 %rd4, %r156;
        add.u64 %rd4, %rd4, {descriptor:#x}; add.u64 %rd5, %rd4, 1024;
        setp.ne.u32 %p2, {keep}, 0;
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n{n}k{k}.{d}.{a}.{b} {", ".join(operands)};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
    """ + each_thread("st", 0, count, "%rd1", 128)
    data = np.concatenate([small_numbers(a, 16384, 1), small_numbers(b, 24576, 2)])
    return Program(entry(body, POINTERS), [data, small_numbers(d, 512 * count, 3)], block=(128,))


def _tensor(dtype, sizes, box, swizzle, steps, nan_fill, position):
    itemsize = np.dtype(dtype).itemsize
    strides, nbytes = [], -(-sizes[0] * itemsize // 16) * 16 + 16
    for size in sizes[1:]:
        strides.append(nbytes)
        nbytes *= size
    steps = steps or (1,) * len(sizes)
    fields = TensorMapFields(position, dtype, sizes, tuple(strides), box, steps, swizzle, nan_fill=nan_fill)
    return fields, (np.arange(nbytes // itemsize) % 2039 + 1).astype(dtype)


MAP = POINTERS + ", .param .align 64 .b8 map[128]"


def tensor_load(sizes, box, corner, dtype="uint16", swizzle=0, steps=None, nan_fill=False, offset=0):
    fields, tensor = _tensor(dtype, sizes, box, swizzle, steps, nan_fill, 0)
    nbytes = (
        math.prod(-(-size // step) for size, step in zip(box, (1, *fields.element_strides[1:]), strict=True))
        * tensor.itemsize
    )
    body = PROLOGUE + copy_tile(True, 4096, 32).replace("%rd0", "%rd1")
    body += f"""
        mov.u64 %rd4, map; cvta.param.u64 %rd4, %rd4;
        @%p0 mbarrier.init.shared.b64 [%r152], 1; fence.proxy.async; bar.sync 0;
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%r152], {nbytes};
        @%p0 cp.async.bulk.tensor.{len(sizes)}d.shared::cluster.global.mbarrier::complete_tx::bytes
            [%r151+{offset}], [%rd4, {{{", ".join(map(str, corner))}}}], [%r152];
        WAIT: mbarrier.try_wait.parity.shared.b64 %p2, [%r152], 0;
        @!%p2 bra WAIT;
    """ + copy_tile(False, 4096, 32)
    return Program(entry(body, MAP), [tensor, np.full(2048, 0xEEEE, np.uint16), fields])


def tensor_store(sizes, box, corner, dtype="uint16", swizzle=0, steps=None, reduction=""):
    fields, tensor = _tensor(dtype, sizes, box, swizzle, steps, False, 1)
    opcode = f"cp{'.reduce' * bool(reduction)}.async.bulk.tensor.{len(sizes)}d.global.shared::cta{reduction}.bulk_group"
    body = PROLOGUE + copy_tile(True, 4096, 32)
    body += f"""
        mov.u64 %rd4, map; cvta.param.u64 %rd4, %rd4;
        @%p0 {opcode} [%rd4, {{{", ".join(map(str, corner))}}}], [%r151];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;
    """
    data = (np.arange(4096 // tensor.itemsize)[::-1] % 997).astype(dtype)
    return Program(entry(body, MAP), [data, tensor, fields])


def bulk_reduce(operation, kind):
    body = PROLOGUE + copy_tile(True, 256, 32)
    body += f"""
        @%p0 cp.reduce.async.bulk.global.shared::cta.bulk_group.{operation}.{kind} [%rd1+16], [%r151+32], 192;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;
    """
    return Program(entry(body, POINTERS), [small_numbers(kind.replace("u", "s"), 256, seed) for seed in (1, 2)])


def _programs():
    for shape, d, a, b, counts in (
        *(("m16n8k16", "f32", a, a, (4, 2, 4)) for a in ("f16", "bf16")),
        *(("m16n8k8", "f32", a, a, (2, 1, 4)) for a in ("f16", "bf16")),
        ("m16n8k16", "f16", "f16", "f16", (4, 2, 2)),
        ("m16n8k8", "f32", "tf32", "tf32", (4, 2, 4)),
        ("m16n8k4", "f32", "tf32", "tf32", (2, 1, 4)),
        ("m16n8k32", "f32", "e4m3", "e5m2", (4, 2, 4)),
        ("m16n8k32", "s32", "s8", "u8", (4, 2, 4)),
        ("m16n8k16", "s32", "u8", "s8", (2, 1, 4)),
        ("m8n8k16", "s32", "s8", "s8", (1, 1, 2)),
        ("m16n8k64", "s32", "s4", "u4", (4, 2, 4)),
        ("m8n8k4", "f64", "f64", "f64", (1, 1, 2)),
        ("m16n8k16", "f64", "f64", "f64", (8, 4, 4)),
    ):
        yield f"mma-{shape}-{d}-{a}-{b}", partial(mma, shape, d, a, b, counts)
    for name, count, transposed in itertools.product(("ldmatrix", "stmatrix"), (1, 2, 4), (False, True)):
        yield f"{name}-x{count}{'-trans' * transposed}", partial(matrix_copy, name, count, transposed)
    for swizzle in (0, 32, 64, 128):
        yield f"wgmma-swizzle{swizzle}", partial(wgmma, swizzle=swizzle, n=24)
        yield (
            f"wgmma-swizzle{swizzle}-transposed",
            partial(wgmma, swizzle=swizzle, flips=(1, 1), n=128 if swizzle == 128 else 64),
        )
        yield f"wgmma-swizzle{swizzle}-phase", partial(wgmma, swizzle=swizzle, start=384, phase=3)
        yield f"wgmma-swizzle{swizzle}-unaligned", partial(wgmma, swizzle=swizzle, start=128 + 32)
        inner = (swizzle or 48) // 2
        yield f"tma-load-swizzle{swizzle}", partial(tensor_load, (100, 20), (inner, 24), (8, 3), swizzle=swizzle)
        yield f"tma-load-swizzle{swizzle}-narrow", partial(tensor_load, (100, 20), (8, 12), (8, 3), swizzle=swizzle)
        yield (
            f"tma-load-swizzle{swizzle}-offset",
            partial(tensor_load, (100, 20), (inner, 9), (0, 0), swizzle=swizzle, offset=384),
        )
        yield f"tma-store-swizzle{swizzle}", partial(tensor_store, (72, 12), (inner, 16), (48, 2), swizzle=swizzle)
    for d, a, b in map(
        str.split, ("f16 f16 f16", "f32 bf16 bf16", "f32 tf32 tf32", "f32 e4m3 e5m2", "f16 e5m2 e4m3", "s32 s8 u8")
    ):
        yield f"wgmma-{d}-{a}-{b}", partial(wgmma, d, a, b)
        yield f"wgmma-{d}-{a}-{b}-registers", partial(wgmma, d, a, b, registers=True, n=8)
    yield "wgmma-n256-registers-transposed", partial(wgmma, n=256, registers=True, flips=(0, 1))
    yield "wgmma-transposed-a", partial(wgmma, flips=(1, 0), swizzle=64)
    yield "wgmma-negated", partial(wgmma, scales=(-1, 1))
    yield "wgmma-overwrites", partial(wgmma, keep=0)
    yield "tma-load-1d", partial(tensor_load, (70,), (64,), (16,), "uint8")
    yield "tma-load-negative", partial(tensor_load, (21, 5), (32, 8), (-8, -2))
    yield "tma-load-outside", partial(tensor_load, (21, 5), (32, 8), (0, 9))
    yield "tma-load-3d", partial(tensor_load, (20, 5, 4), (16, 3, 4), (8, 3, 1), "uint32", 64)
    yield "tma-load-5d", partial(tensor_load, (4, 3, 2, 3, 2), (2, 2, 2, 2, 2), (2, 2, 0, 1, 1), "uint64")
    yield "tma-load-steps", partial(tensor_load, (40, 20), (16, 11), (8, 12), steps=(1, 3))
    yield "tma-load-inner-step", partial(tensor_load, (40, 20), (32, 4), (8, 2), steps=(2, 1))
    for dtype in ("float16", "float32", "float64"):
        yield f"tma-load-nan-{dtype}", partial(tensor_load, (12, 5), (16, 4), (0, 3), dtype, nan_fill=True)
    yield "tma-store-ragged", partial(tensor_store, (21, 5), (32, 8), (0, 1))
    yield "tma-store-steps", partial(tensor_store, (40, 12), (16, 7), (8, 1), steps=(1, 2))
    for dtype, reduction in (("float32", ".add"), ("float16", ".max"), ("int32", ".min"), ("uint32", ".xor")):
        yield (
            f"tma-reduce{reduction}",
            partial(tensor_store, (24, 6, 2), (16, 4, 2), (16, 3, 0), dtype, reduction=reduction),
        )
    for operation, kind in (("add", "f32"), ("add.noftz", "bf16"), ("max", "s32"), ("inc", "u32"), ("add", "f64")):
        yield f"bulk-{operation}-{kind}", partial(bulk_reduce, operation, kind)


PROGRAMS = dict(_programs())
