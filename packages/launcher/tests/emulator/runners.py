"""Runs the same PTX on the emulator and, through the bare driver, on a GPU."""

import ctypes
import dataclasses
import re
from functools import cache
from pathlib import Path

import numpy as np

from warpyard.core import Target, TensorMapFields
from warpyard.launcher import devices
from warpyard.launcher.devices import gpu_launch
from warpyard.launcher.emulator import Module, Region, encode_tensor_map
from warpyard.launcher.emulator.regions import allocate
from warpyard.launcher.toolchain import assemble, compile_cuda

KERNELS = Path(__file__).parent / "kernels"
HOPPER = Target.parse("sm_90a")
HEADER = ".version 8.7\n.target sm_90a\n.address_size 64\n"


@dataclasses.dataclass
class Program:
    """An argument is an array, a NumPy scalar, or a tensor map whose `address` is its array or that one's position."""

    ptx: str
    arguments: list
    grid: tuple = (1,)
    block: tuple = (32,)
    cluster: tuple = (1,)
    shared: int = 0
    entry: str = "k"
    cooperative: bool = False


@cache
def cuda(source, *options, name="k", file_name="kernel.cu", target=HOPPER):
    headers = {path.name: path.read_text() for path in KERNELS.glob("*.cuh")}
    return compile_cuda(source, target, file_name=file_name, entry=name, options=options, headers=headers).ptx


def kernel_names(path):
    return [a or b for a, b in re.findall(r"^(?:KERNEL|PAIR)\((\w+)\)|^extern .* void (\w+)\(", path.read_text(), re.M)]


def cuda_file(path, *options):
    return cuda(path.read_text(), *options, name=kernel_names(path)[0], file_name=str(path))


def entry(body, parameters=""):
    """A kernel `k` around hand-written PTX, with a supply of registers."""
    registers = ".reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<160>; .reg .b64 %rd<16>;"
    return f"{HEADER}.visible .entry k({parameters})\n{{\n{registers}\n{body}\nret;\n}}\n"


def _arrays(program):
    held = [a.address if isinstance(a, TensorMapFields) else a for a in program.arguments]
    return {n: a for n, a in enumerate(held) if isinstance(a, np.ndarray)}


def _parameters(program, addresses, encode):
    return [
        encode(dataclasses.replace(argument, address=addresses[n if n in addresses else argument.address]))
        if isinstance(argument, TensorMapFields)
        else np.uint64(addresses[n]).tobytes()
        if n in addresses
        else argument.tobytes()
        for n, argument in enumerate(program.arguments)
    ]


def emulate(program, **options):
    """The array arguments as the kernel leaves them. The program's own are not changed."""
    copies = {n: allocate(a.nbytes).view(a.dtype).reshape(a.shape) for n, a in _arrays(program).items()}
    for n, a in _arrays(program).items():
        copies[n][...] = a
    Module(program.ptx).launch(
        program.entry,
        grid=program.grid,
        block=program.block,
        cluster=program.cluster,
        shared=program.shared,
        params=_parameters(program, {n: a.ctypes.data for n, a in copies.items()}, encode_tensor_map),
        memory=[Region(f"argument {n}", a.ctypes.data, a.nbytes) for n, a in copies.items()],
        cooperative=program.cooperative,
        **options,
    )
    return list(copies.values())


def _ok(result):
    assert result[0] == 0, result[0]
    return result[1] if len(result) > 1 else None


def _driver_tensor_map(fields):
    return gpu_launch.encode_tensor_map(fields).raw


@cache
def is_hopper():
    from cuda.bindings import driver

    _ok(driver.cuInit(0))
    major = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
    return _ok(driver.cuDeviceGetAttribute(major, 0)) == 9


@cache
def _cubin(ptx):
    return assemble(ptx, devices.gpu().target, Module(ptx).entries[0]).cubin


def on_gpu(program):
    from cuda.bindings import driver

    _ok(driver.cuInit(0))
    _ok(driver.cuCtxSetCurrent(_ok(driver.cuDevicePrimaryCtxRetain(0))))
    module = _ok(driver.cuModuleLoadData(_cubin(program.ptx)))
    function = _ok(driver.cuModuleGetFunction(module, program.entry.encode()))
    opt_in = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    _ok(driver.cuFuncSetAttribute(function, opt_in, program.shared))
    copies = {n: a.copy() for n, a in _arrays(program).items()}
    addresses = {n: int(_ok(driver.cuMemAlloc(a.nbytes))) for n, a in copies.items()}
    for n, a in copies.items():
        _ok(driver.cuMemcpyHtoD(addresses[n], a.ctypes.data, a.nbytes))
    values = [ctypes.create_string_buffer(raw) for raw in _parameters(program, addresses, _driver_tensor_map)]
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    shape = (*(*program.grid, 1, 1)[:3], *(*program.block, 1, 1)[:3], program.shared, 0, ctypes.addressof(pointers))
    # Kernels that use clusters state their size themselves.
    _ok(
        driver.cuLaunchCooperativeKernel(function, *shape)
        if program.cooperative
        else driver.cuLaunchKernel(function, *shape, 0)
    )
    _ok(driver.cuCtxSynchronize())
    for n, a in copies.items():
        _ok(driver.cuMemcpyDtoH(a.ctypes.data, addresses[n], a.nbytes))
        _ok(driver.cuMemFree(addresses[n]))
    _ok(driver.cuModuleUnload(module))
    return list(copies.values())
