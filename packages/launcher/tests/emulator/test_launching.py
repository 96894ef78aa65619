"""Arguments, the driver's rules for a launch, and the functions that the driver supplies."""

import ctypes
import dataclasses
import mmap

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import ArgumentError
from warpyard.launcher.emulator import KernelError, Module, Region, mapped_region

from . import handwritten
from .runners import Program, cuda, emulate, entry

STRIDED_COPY = """extern "C" __global__ void k(int* to, const int* from, int step) {
    int value = from[(int)threadIdx.x * step]; __syncthreads(); to[threadIdx.x] = value; }"""


def copy(to, source, step, regions):
    parameters = [np.uint64(to).tobytes(), np.uint64(source).tobytes(), np.int32(step).tobytes()]
    Module(cuda(STRIDED_COPY)).launch("k", grid=(1,), block=(8,), params=parameters, memory=regions)


def test_aliased_arguments_are_one_memory():
    data = np.arange(12, dtype=np.int32)
    at = data.ctypes.data
    copy(at + 8, at + 28, -1, [Region("to", at + 8, 32), Region("from", at, 32)])
    assert data.tolist() == [0, 1, 7, 6, 5, 4, 3, 2, 1, 0, 10, 11]


def test_the_address_of_a_parameter_fits_in_32_bits():
    body = """ld.param.u64 %rd1, [out]; mov.b32 %r1, value; ld.param.u32 %r2, [%r1+4]; st.global.u32 [%rd1], %r2;
        cvt.u64.u32 %rd2, %r1; cvta.param.u64 %rd2, %rd2; ld.u32 %r2, [%rd2]; st.global.u32 [%rd1+4], %r2;"""
    program = Program(entry(body, ".param .u64 out, .param .u64 value"), [np.zeros(2, "u4"), np.uint64(5 << 32 | 7)])
    assert emulate(program)[0].tolist() == [5, 7]


def test_a_read_only_region_is_not_written():
    data = np.arange(8, dtype=np.int32)
    with pytest.raises(KernelError, match="offset 0 of data, which is read-only"):
        copy(data.ctypes.data, data.ctypes.data + 28, -1, [Region("data", data.ctypes.data, 32, False)])
    assert data.tolist() == [*range(8)]


@pytest.mark.parametrize("address", [0, 8, 2**40, 2**63 - 4, 2**63, 2**64 - 4])
def test_a_wild_address_is_an_error(address):
    data = np.zeros(8, np.int32)
    with pytest.raises(KernelError, match="out of bounds"):
        copy(data.ctypes.data, address, 0, [Region("to", data.ctypes.data, 32)])


def test_a_raw_address_is_checked_against_mapped_memory():
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.int32)
    at, last = pages.ctypes.data, mmap.PAGESIZE // 4 - 1
    pages[last] = 5
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(at + mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    copy(at, at + 4 * last, 0, [mapped_region("raw", at)])
    assert pages[:9].tolist() == [5] * 8 + [0]
    with pytest.raises(KernelError, match="out of bounds"):
        copy(at, at + 4 * last, 1, [mapped_region("raw", at)])
    with pytest.raises(ArgumentError, match="not mapped"):
        mapped_region("raw", at + mmap.PAGESIZE)


@pytest.mark.emulator
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_host_arrays_are_written_in_place_and_views_are_bounds(library, tmp_path):
    path = tmp_path / "copy.ptx"
    path.write_text(cuda(STRIDED_COPY))
    module = pytest.importorskip(library)
    to, source = module.zeros(10, dtype=module.int32), module.arange(64, dtype=module.int32)
    kernel = launcher.PtxKernel("k", path).using(grid=1, block=8)
    kernel(to[1:9], source[8:24], 2)
    assert to.tolist() == [0, *range(8, 24, 2), 0]
    with pytest.raises(KernelError, match="out of bounds"):
        kernel(to[1:9], source[8:24], 3)


@pytest.mark.parametrize(
    "operation, operand, allowed", [("or", 0xFFFF, True), ("and", 0xFFFF0000, True), ("or", 0x10000, False)]
)
def test_a_bitwise_atomic_may_overhang_only_with_bits_that_it_leaves_alone(operation, operand, allowed):
    ptx = entry(f"ld.param.u64 %rd0, [p]; red.global.{operation}.b32 [%rd0+4], {operand};", ".param .u64 p")
    program = Program(ptx, [np.full(3, 0x0F0F, np.uint16)])
    if allowed:
        assert emulate(program)[0].tolist() == [0x0F0F, 0x0F0F, 0xFFFF if operation == "or" else 0]
    else:
        with pytest.raises(KernelError, match="out of bounds"):
            emulate(program)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"block": (2048,)}, "limit of 1024 threads"),
        ({"grid": (1, 70000)}, "exceeds"),
        ({"grid": (0,)}, "must be positive"),
        ({"grid": (3,), "cluster": (2,)}, "not a multiple of the cluster"),
        ({"shared": 228 * 1024}, "the limit is 232448"),
        ({"arguments": []}, "takes 1 parameters, not 0"),
        ({"arguments": [np.int32(1)]}, "has 8 bytes, not 4"),
        ({"entry": "other"}, "no kernel other; it has k"),
        ({"grid": (5000,), "cooperative": True}, "at most 4224 blocks"),
    ],
)
def test_what_the_driver_would_refuse_is_refused(change, message):
    with pytest.raises(ArgumentError, match=message):
        emulate(dataclasses.replace(Program(entry("trap;", ".param .u64 p"), [np.uint64(0)]), **change))


def test_module_variables_last_from_launch_to_launch():
    module = Module(
        cuda('__device__ int total = 5; __constant__ int step; extern "C" __global__ void k() { total += step; }')
    )
    module.variable("step").view(np.int32)[0] = 10
    for _ in range(2):
        module.launch("k", grid=(1,), block=(1,))
    assert module.variable("total").view(np.int32)[0] == 25


def test_printf_formats_as_c_does(capsys):
    template = r"%d|%5u|%-4x|%#o|%lld|%hd|%c|%8.3f|%+e|%g|%s|%.2s|%*d|%a|%%|%05f\n"
    arguments = '-1, 2, 255, 8, -(1ll << 40), 65535, 65, 2.5, 1e10, 1e-5, "é%d", "abc", 4, blockIdx.x, 1.5, 1.0 / 0'
    emulate(Program(cuda(f'extern "C" __global__ void k() {{ printf("{template}", {arguments}); }}'), [], (2,), (1,)))
    line = "-1|    2|ff  |010|-1099511627776|-1|A|   2.500|+1.000000e+10|1e-05|é%d|ab|   {}|0x1.8p+0|%|  inf\n"
    assert capsys.readouterr().out == line.format(0) + line.format(1)


def test_a_failed_assertion_is_reported_and_earlier_output_is_kept(capsys):
    ptx = cuda('extern "C" __global__ void k() { if (!threadIdx.x) printf("before");\n assert(threadIdx.x != 9); }')
    with pytest.raises(KernelError, match=r"thread \(9, 0, 0\).*`threadIdx.x != 9` of .*kernel.cu:2"):
        emulate(Program(ptx, []))
    assert capsys.readouterr().out == "before"


def test_malloc_gives_memory_with_bounds():
    ptx = cuda("""extern "C" __global__ void k(int* out, int at) { volatile int* p = (int*)malloc(16);
        p[at] = threadIdx.x; out[threadIdx.x] = p[at]; free((void*)p); }""")
    assert emulate(Program(ptx, [np.zeros(32, np.int32), np.int32(3)]))[0].tolist() == [*range(32)]
    with pytest.raises(KernelError, match="out of bounds"):
        emulate(Program(ptx, [np.zeros(32, np.int32), np.int32(4)]))


@pytest.mark.parametrize(
    "program, message",
    [
        (handwritten.tensor_load((40, 20), (16, 4), (3, 2)), "misaligned inner coordinate 3"),
        (handwritten.tensor_store((40, 20), (16, 4), (3, 2)), "misaligned inner coordinate 3"),
        (handwritten.tensor_store((40, 20), (16, 4), (0, -2)), "cannot be negative"),
    ],
)
def test_boxes_that_the_gpu_calls_illegal_are_errors(program, message):
    with pytest.raises(KernelError, match=message):
        emulate(program)
