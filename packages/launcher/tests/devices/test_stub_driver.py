"""Several GPUs, streams and broken drivers, against `stub_driver.c`. Each test runs in a process that loads it."""

import ctypes
import functools
import json
import os
import shutil
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import (
    Argument,
    ArgumentError,
    ArraySpec,
    Artifact,
    DeviceError,
    Field,
    Launch,
    Pointer,
    Scalar,
    Struct,
    Target,
    TensorMap,
    TensorMapFields,
    Variant,
    Workspace,
    dtype,
    expr,
)
from warpyard.launcher import devices
from warpyard.launcher.arrays import dlpack
from warpyard.launcher.devices.gpu_launch import encode_tensor_map
from warpyard.launcher.launching import warm

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

COPY = """.version 7.0
.target sm_80
.address_size 64
.visible .entry copy(.param .u64 x, .param .u64 y, .param .u64 third) {
  .reg .u64 %x, %y; .reg .f32 %value;
  ld.param.u64 %x, [x]; ld.param.u64 %y, [y];
  ld.global.f32 %value, [%x]; st.global.f32 [%y], %value;
}"""


@pytest.fixture(scope="module")
def stub(tmp_path_factory):
    """The environment of a process that has the stub for its driver."""
    folder, source = tmp_path_factory.mktemp("driver"), Path(__file__).with_name("stub_driver.c")
    flags = ["-shared", "-fPIC", "-Wl,-Bsymbolic,-soname,libcuda.so.1"]
    subprocess.run(["cc", *flags, "-o", folder / "libcuda.so.1", source, "-ldl"], check=True)
    kept = {name: value for name, value in os.environ.items() if name not in ("WARPYARD_DEVICE", "WARPYARD_TARGET")}
    return kept | {"LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"}


def on_stub(**settings):
    def wrap(body):
        def test(stub):
            start = f"import runpy; runpy.run_path({__file__!r})[{body.__name__!r}].body()"
            run = subprocess.run([sys.executable, "-c", start], env=stub | settings, capture_output=True, text=True)
            assert run.returncode == 0, run.stderr

        test.body = body
        return test

    return wrap


@functools.cache
def driver():
    return ctypes.CDLL("libcuda.so.1")


def variable(name, kind=ctypes.c_int64):
    return kind.in_dll(driver(), f"stub_{name}")


def queued():
    """What the driver was asked to queue since the last call."""
    log = variable("log", ctypes.c_char * (1 << 16))
    lines, log.value = log.value.decode().splitlines(), b""
    return lines


def parameters():
    return list(variable("params", ctypes.c_uint64 * 3))


def context():
    assert driver().cuCtxGetCurrent(ctypes.byref(current := ctypes.c_int64())) == 0
    return current.value


def copy(third=None, *more):
    """A kernel that reads `x` and stores to `y`, whose signature does not say so."""
    signature = [Argument(name, "array", raw=True) for name in "xy"]
    launch = Launch(1, 1, params=[Pointer("x"), Pointer("y"), third or Scalar("int64", expr.wrap(0))])
    bits = dtype(third.dtype).bits if isinstance(third, Scalar) else 64
    declared = ".align 64 .b8 third[128]" if isinstance(third, TensorMap) else f".b{bits} third"
    variant = Variant(Target.parse("sm_80"), {}, "copy", COPY.replace(".u64 third", declared), None, launch)
    return launcher.load(Artifact("copy", "test", [*signature, *more], [variant]))


def thrice(kernel, *args):
    """What a cold launch queues, once two warm ones have been seen to queue the same."""
    queued()
    kernel(*args)
    first, kernel._launch = queued(), None
    for _ in range(2):
        kernel(*args)
        assert queued() == first
    del kernel._launch
    return first


def in_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def forked(work):
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


class Interfaced:
    def __init__(self, array, readonly=False, **more):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"data": (array.address, readonly), **more}


class Packed:
    """A producer that has only DLPack, and notes the streams that it is asked to serve."""

    def __init__(self, array, flags=0, refused=None):
        self.array, self.flags, self.refused, self.asked = array, flags, refused, []
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, *, stream, max_version):
        if stream == self.refused:
            raise BufferError
        self.asked.append(stream)
        capsule = self.array.__dlpack__(stream=-1, max_version=max_version)
        dlpack._versioned(capsule).flags = self.flags
        return capsule


def torch_on_gpu(streams):
    """Makes tensors that claim to be on the second GPU. `streams` has torch's current stream for each GPU."""
    import torch

    class OnGpu(torch.Tensor):
        is_cuda, get_device = True, lambda self: 1
        __torch_function__ = torch._C._disabled_torch_function_impl

    torch._C._cuda_getCurrentRawStream, torch.cuda.is_initialized = streams.__getitem__, lambda: True
    return lambda: torch.Tensor._make_subclass(OnGpu, torch.from_numpy(np.zeros(1 << 16, "f")).clone())


def cupy_on_gpu(streams):
    class ndarray:
        def __init__(self):
            self.held = launcher.empty(4, device=1)
            self.shape, self.dtype, self.strides = (4,), np.dtype("f"), (4,)
            self.data = types.SimpleNamespace(ptr=self.held.address, device_id=1)
            self.device, self.__cuda_array_interface__ = types.SimpleNamespace(id=1), {}

    cuda = types.SimpleNamespace(get_current_stream=lambda gpu: types.SimpleNamespace(ptr=streams[gpu]))
    sys.modules["cupy"] = types.SimpleNamespace(ndarray=ndarray, cuda=cuda)
    return ndarray


def around(stream, other):
    return [f"{stream} waits for {other}", f"launch on {stream} of cuda:1", f"{other} waits for {stream}"]


@on_stub()
def test_only_a_missing_driver_or_device_selects_the_emulator():
    host = np.zeros(1, "f")
    for status in 1, 2, 3, 35, 46, 101, 304, 802, 803, 804, 999:
        os.environ["STUB_INIT"] = str(status)
        for use in lambda: copy()(host, host), lambda: launcher.zeros(1):
            with pytest.raises(DeviceError, match=f"error {status}: the stub's words.*WARPYARD_DEVICE=emulator"):
                use()
    for status in 34, 100:
        os.environ["STUB_INIT"] = str(status)
        devices.driver.count_devices.cache_clear()
        assert devices.named().is_emulator


@on_stub(STUB_VERSION="12080")
def test_an_old_driver_is_named_and_stops_neither_builds_nor_the_emulator():
    with pytest.raises(DeviceError, match=r"CUDA 12\.8.*CUDA 13.*580"):
        launcher.zeros(1)
    text = "#pragma kernel problem_size(1) block_size(32)\n__global__ void k(float* x) { *x = 3; }"
    kernel, host = launcher.PragmaKernel("k", launcher.KernelSource("k.cu", text)), np.zeros(1, "f")
    assert kernel.using(target="sm_80").build(ArraySpec(1, "float32")).variants
    kernel.using(device="emulator")(host)
    assert host[0] == 3


@pytest.mark.parametrize("damaged", [False, True])
def test_the_doctor_reports_a_broken_driver(stub, tmp_path, damaged):
    (tmp_path / "libcuda.so.1").write_text("not a library")
    broken = {"LD_LIBRARY_PATH": str(tmp_path)} if damaged else {"STUB_INIT": "803"}
    start = "from warpyard.launcher import cli, frontends; frontends.installed = dict; cli.main()"
    run = subprocess.run([sys.executable, "-c", start, "doctor", "--json"], env=stub | broken, capture_output=True)
    (finding,) = (each for each in json.loads(run.stdout) if each["subject"] == "GPU")
    assert (run.returncode, finding["ok"]) == (1, False)
    assert ("cannot be loaded" if damaged else "error 803") in finding["detail"]


@on_stub()
def test_a_forked_child_is_told_that_it_cannot_use_the_gpu():
    def refused(work):
        with pytest.raises(DeviceError, match="forked.*spawn"):
            work()

    host, kernel = np.zeros(1, "f"), copy()
    assert driver().cuInit(0) == 0  # As torch would.
    forked(lambda: refused(lambda: kernel(host, host)))
    forked(lambda: kernel.using(device="emulator")(host, host))
    x = launcher.zeros(1)
    kernel(x, x)
    forked(lambda: refused(lambda: kernel(x, x)))
    forked(lambda: refused(lambda: launcher.zeros(1)))


@on_stub()
def test_the_second_gpu_is_used_alone_and_the_context_is_put_back():
    x, kernel = launcher.to_device(np.ones(4, "f"), "cuda:1"), copy(Workspace(8, zeroed=True))
    for before in 0, 1, 2, 77:
        driver().cuCtxSetCurrent(ctypes.c_int64(before))
        assert thrice(kernel, x, x) == ["launch on 0 of cuda:1"]
        assert thrice(kernel.using(stream=205), x, x) == around(205, 0)
        kernel(Interfaced(x), Packed(x))
        assert (x.numpy().tolist(), context()) == ([1] * 4, before)
    driver().cuCtxSetCurrent(None)
    assert kernel.using(target="sm_80").build(ArraySpec(1, "float32"), ArraySpec(1, "float32")).variants
    assert variable("opened", ctypes.c_int).value == 0b10


@on_stub()
def test_an_address_finds_its_gpu_though_some_releases_of_the_bindings_always_name_the_first():
    arrays = [launcher.zeros(1, device=gpu) for gpu in (0, 1)]
    devices.driver.api().cuPointerGetAttribute = lambda *_: (0, 0)
    for current in 0, 1:
        driver().cuCtxSetCurrent(ctypes.c_int64(1 + current))
        addresses = [arrays[0].address, np.uint64(arrays[1].address), 4096, 0]
        assert [devices.gpu_holding(each) for each in addresses] == [0, 1, current, current]


@on_stub()
def test_bare_addresses_go_to_the_gpu_that_the_thread_is_using():
    kernel = copy()
    devices.gpu_count()
    for gpu in 1, 0, 1:
        driver().cuCtxSetCurrent(ctypes.c_int64(1 + gpu))
        assert thrice(kernel, 4096, 4096) == [f"launch on 0 of cuda:{gpu}"]
        assert launcher.empty(1).device == gpu


@on_stub()
def test_arrays_on_two_gpus_are_refused_also_inside_a_struct():
    first, second = launcher.zeros(1, device=0), launcher.zeros(1, device=1)
    with pytest.raises(ArgumentError, match="x is on cuda:0, y is on cuda:1"):
        copy()(first, second)
    kernel = copy(Struct("s"), Argument("s", "struct", size=8, fields=[Field("p", "pointer", 0)]))
    with pytest.raises(ArgumentError, match="run on cuda:0, but a struct holds an array on cuda:1"):
        kernel(first, first, [second])
    queued()
    kernel(second, second, [Interfaced(second, stream=207)])
    assert queued() == around(0, 207)


@on_stub()
def test_torch_streams_versions_and_freed_storage():
    streams, kernel = [101, 201], copy()
    make = torch_on_gpu(streams)
    x, y = make(), make()
    for streams[1] in 201, 0, 203, 201:
        assert thrice(kernel, x, y) == [f"launch on {streams[1]} of cuda:1"]
        assert thrice(kernel.using(stream=205), x, y) == around(205, streams[1])
    assert thrice(kernel.using(stream=201), x, y) == ["launch on 201 of cuda:1"]
    assert (x._version, y._version) == (0, 27)

    sizes = [x[:size].as_subclass(type(x)) for size in range(1, 2 * warm.MAX_ALIKE)]
    for tensor in sizes * 2:
        kernel(tensor, y)
    kernel._launch = None  # More sizes than one key holds have all become warm.
    for tensor in sizes:
        kernel(tensor, y)
    del kernel._launch

    packed = Packed(launcher.empty(4, device=1))
    kernel(packed, packed)
    assert packed.asked == [201, 201]

    kernel(x[64:].as_subclass(type(x)), y)
    tail = x[64:].as_subclass(type(x))
    x.untyped_storage().resize_(0)
    for freed in x, tail:
        with pytest.raises(ArgumentError, match="x: .*storage was freed"):
            kernel(freed, y)

    variable("capturing").value = 201  # The graph takes in the other stream, but cannot wait for one outside it.
    assert thrice(kernel.using(stream=205), y, y) == around(205, 201)
    variable("capturing").value = 205
    assert thrice(kernel.using(stream=205), y, y) == ["launch on 205 of cuda:1"]


@on_stub()
def test_cupy_streams():
    streams, kernel = [101, 0], copy()
    x, ours = cupy_on_gpu(streams)(), launcher.empty(4, device=1)
    for streams[1] in 201, 203, 201:
        assert thrice(kernel, x, x) == [f"launch on {streams[1]} of cuda:1"]
        assert thrice(kernel.using(stream=205), x, x) == around(205, streams[1])
        assert thrice(kernel, ours, x) == around(streams[1], 0)
    launcher.to_numpy(x)
    assert queued() == ["read on 201", "finish 201"]


@on_stub()
def test_the_streams_of_other_producers():
    x, kernel = launcher.empty(4, device=1), copy()
    for named, expected in (207, 207), (1, 0), (2, 2), (None, 0):
        kernel(Interfaced(x, stream=named), Interfaced(x, stream=named))
        assert queued() == [f"launch on {expected} of cuda:1"]
        kernel.using(stream=205)(Interfaced(x, stream=named), Interfaced(x, stream=named))
        assert queued() == around(205, expected)
    for stream, told in (None, 1), (0, 1), (1, 1), (2, 2), (205, 205):
        kernel.using(stream=stream)(packed := Packed(x), x)
        assert packed.asked == [told]
        assert queued()[-1] == f"finish {0 if told == 1 else told}"  # DLPack cannot make the producer wait for us.
    kernel.using(stream=2)(packed := Packed(x, refused=2), x)
    assert packed.asked == [1]
    with pytest.raises(ArgumentError, match="cannot be shared"):
        kernel.using(stream=205)(Packed(x, refused=205), x)


@on_stub()
def test_a_read_only_array_on_a_gpu_is_an_input_and_no_output():
    x, kernel = launcher.empty(4, device=1), copy()
    for frozen in Interfaced(x, readonly=True), Packed(x, flags=1), Packed(x, flags=2):
        kernel(frozen, x)
        assert "launch on 0 of cuda:1" in queued()
        with pytest.raises(ArgumentError, match="y is written by the kernel, but the array is read-only"):
            kernel(x, frozen)
        assert not queued()
    with pytest.raises(ArgumentError, match="data pointer is null"):
        kernel(Interfaced(x, data=(0, False)), x)


@on_stub()
def test_each_stream_has_its_own_workspace_whatever_its_handle():
    x, kernel = launcher.empty(4, device=1), copy(Workspace(8, zeroed=True))

    def workspace(stream):
        thrice(kernel.using(stream=stream), x, x)
        return parameters()[2]

    own = [workspace(stream) for stream in (0, 2, 205)]
    others = [in_thread(lambda: workspace(2)) for _ in range(3)]
    assert len({*own, *others}) == 6
    assert [workspace(2), in_thread(lambda: workspace(1)), in_thread(lambda: workspace(205))] == [
        own[1],
        own[0],
        own[2],
    ]

    for variable("generation").value in range(1, 400):  # Streams come and go, and their workspaces do not pile up.
        kernel.using(stream=206)(Interfaced(x), x)
    assert variable("allocations", ctypes.c_int).value < 300


@on_stub()
def test_launches_into_a_graph_are_warm_and_keep_to_its_workspace():
    x, kernel = launcher.empty(4, device=1), copy(Workspace(8, zeroed=True)).using(stream=205)
    raw = x.address

    def workspace(graph):
        variable("capturing").value, variable("generation").value = 205 * bool(graph), graph
        thrice(kernel.using(device="cuda:1"), raw, raw)
        return parameters()[2]

    plain, first, second = workspace(0), workspace(1), workspace(2)
    assert len({plain, first, second}) == 3 and workspace(0) == plain


@on_stub()
def test_a_warm_launch_checks_the_scalars_that_it_only_passes_on():
    x = launcher.empty(4)
    for kind, good, bad in ("int64", -5, 1 << 63), ("uint8", 7, -1), ("float32", 0.5, 1e39), ("float16", 2.0, 1e5):
        kernel = copy(Scalar(kind, expr.argument("n")), Argument("n", "scalar", kind))
        kernel(x, x, good * 2)
        thrice(kernel, x, x, good)
        assert np.array(parameters()[2:], "u8").view(kind)[0] == good
        with pytest.raises(ArgumentError, match=r"\(n\) is"):
            kernel(x, x, bad)


@on_stub()
def test_threads_that_share_a_warm_launch_each_pass_their_own_arguments():
    kernel, arrays = copy().using(stream=105), [launcher.empty(4) for _ in range(3)]
    gpu, seen = devices.gpu(), []
    run_in_order = gpu.run_in_order

    def interrupted(work, *streams):
        if interruptions:
            in_thread(interruptions.pop())
        run_in_order(work, *streams)
        seen.append(parameters()[0])

    gpu.run_in_order, interruptions = interrupted, []
    kernel(arrays[0], arrays[0])
    interruptions.append(lambda: kernel(arrays[2], arrays[2]))  # After the first thread has filled in its addresses.
    kernel(arrays[1], arrays[1])
    assert seen == [arrays[at].address for at in (0, 2, 1)]


@on_stub()
def test_a_warm_launch_moves_a_tensor_map_only_when_its_array_is_another():
    kernel = copy(TensorMap("x", "float32", (4, 4), (16,), (4, 2)))
    arrays = [launcher.empty((4, 4), "float32") for _ in range(2)]
    kernel(arrays[0], arrays[0])
    moves = []
    for at in (1, 1, 0, 0, 1):
        queued()
        kernel(arrays[at], arrays[0])
        moves.append(queued().count("move a map"))
        assert parameters()[2] == arrays[at].address
    assert moves == [1, 0, 1, 0, 1]


def cleared_bits(rows):
    raw = encode_tensor_map(TensorMapFields(4096, "float16", (64, rows), (128,), (64, 8), (1, 1))).raw
    return np.flatnonzero(np.unpackbits(np.frombuffer(raw, "u1"), bitorder="little") == 0).tolist()


@on_stub(STUB_MAJOR="10", STUB_VERSION="13010")
def test_blackwell_gets_its_target_and_mended_maps_of_small_tensors():
    assert devices.gpu().target.name == "sm_100a"
    assert [cleared_bits(rows) for rows in (8, 1024, 1025)] == [[85], [85], []]


@on_stub(STUB_VERSION="13020")
def test_the_maps_of_a_later_driver_are_left_alone():
    assert cleared_bits(8) == []
