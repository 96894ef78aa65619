import csv
import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from warpyard import arrange, launcher
from warpyard.arrange import Symbol, Tensor, make
from warpyard.arrange.catalogue.matrices import matmul
from warpyard.core import WarpyardError
from warpyard.launcher.toolchain import cuda_include_directories

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

X = np.arange(300, dtype=np.float32)
STAND_IN_DRIVER = Path(__file__).parents[3] / "launcher" / "tests" / "export" / "driver.c"


def scale(x, alpha, shift, out):
    out = x * alpha + shift


def premake(dtype=arrange.float32, shift=1, block=128):
    def arrangement(x, alpha, shift, out):
        return x.tile((block,)), alpha, shift, out.tile((block,))

    scalars = Tensor(0, dtype=arrange.float32), Tensor(0, constexpr=True, value=shift)
    return arrangement, scale, (Tensor(1, dtype=dtype), *scalars, Tensor(1, dtype=dtype))


class CTensor(ctypes.Structure):
    _fields_ = [("data", ctypes.c_void_p), ("shape", ctypes.c_void_p), ("strides", ctypes.c_void_p)]


def call_c(function, x, out, alpha, size, *keys):
    shape, strides, scalar = ctypes.c_uint64(size), ctypes.c_int64(1), ctypes.c_double(alpha)
    x, out = (CTensor(address, ctypes.addressof(shape), ctypes.addressof(strides)) for address in (x, out))
    return function(ctypes.c_void_p(), x, CTensor(ctypes.addressof(scalar)), CTensor(), out, *keys)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mes noyaux é")
    configs = [((arrange.float32,), {"shift": shift}, {"num_warps": 2}) for shift in (1, 5)]
    return arrange.build(premake, configs, kernel_name="scale", output_dir=folder), folder


def test_make_writes_the_files_and_returns_a_callable(tmp_path):
    kernel = make(*premake(), caller="cuda", kernel_name="one", output_dir=tmp_path, num_warps=2)
    assert {"one.h", "one.cpp", "one_variant_0.cpp", "one.so"} <= {path.name for path in tmp_path.iterdir()}
    for size in (256, 272, 299):
        out = launcher.zeros(size)
        kernel(launcher.to_device(X[:size]), 0.125, 1, out)
        np.testing.assert_array_equal(out.numpy(), X[:size] / 8 + 1)
    with pytest.raises(RuntimeError, match="must hold float32"):
        kernel(launcher.zeros(4, "float16"), 0.125, 1, launcher.zeros(4))


def test_keys_choose_the_kernel(library):
    x, out = launcher.to_device(X), launcher.zeros(300)
    for shift in (1, 5):
        library[0](x, 2.0, shift, out, arrange.float32, shift, 128, 2)
        np.testing.assert_array_equal(out.numpy(), 2 * X + shift)
    with pytest.raises(RuntimeError, match="not built for dtype='fp16', shift=1, block=128, num_warps=2"):
        library[0](x, 2.0, 1, out, arrange.float16, 1, 128, 2)


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_the_c_entry_point_hands_the_driver_the_right_launch(library, tmp_path):
    flags = ["-fPIC", f"-I{cuda_include_directories()[0]}"]
    subprocess.run(["cc", "-c", *flags, STAND_IN_DRIVER], cwd=tmp_path, check=True)
    link = ["c++", "-shared", "-Wl,-Bsymbolic,-z,defs", *flags, *library[1].glob("*.cpp"), "driver.o", "-o", "k.so"]
    subprocess.run(link, cwd=tmp_path, check=True)
    loaded, seen = ctypes.CDLL(str(tmp_path / "k.so")), []

    @ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint), ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p))
    def on_launch(geometry, code, params):
        kinds = ctypes.c_uint64, ctypes.c_float, ctypes.c_uint64
        seen.append((geometry[0], geometry[3], *(kind.from_address(params[at]).value for at, kind in enumerate(kinds))))

    ctypes.c_void_p.in_dll(loaded, "on_launch").value = ctypes.cast(on_launch, ctypes.c_void_p).value
    ctypes.c_int.in_dll(loaded, "capability").value = 90
    assert call_c(loaded.launch_scale, 4096, 8192, 0.125, 300, 10, 5, 128, 2) == 0
    assert call_c(loaded.launch_scale, 4096, 8192, 0.125, 300, 10, 4, 128, 2) == 1
    assert seen == [(3, 64, 4096, 0.125, 8192)]


@pytest.mark.gpu
def test_the_shared_library_runs_on_a_gpu(library):
    x, out = launcher.to_device(X), launcher.zeros(300)
    function = ctypes.CDLL(str(library[1] / "scale.so")).launch_scale
    assert call_c(function, x.address + 4, out.address, 0.125, 299, 10, 5, 128, 2) == 0
    np.testing.assert_array_equal(out.numpy(), [*(X[1:] / 8 + 5), 0])


@pytest.mark.gpu
@pytest.mark.parametrize("size", [128, 80, 45])
def test_a_product_runs_from_c_with_and_without_tensor_maps(size, tmp_path):
    def arrangement(a, b, out):
        a, b = a.tile((128, 32)).tile((1, -1)), b.tile((32, 128)).tile((-1, 1))
        a.dtype, b.dtype, out = a.dtype.squeeze(0), b.dtype.squeeze(1), out.tile((128, 128))
        return a.expand((-1, out.shape[1])), b.expand((out.shape[0], -1)), out

    tensors = [Tensor(2, dtype=arrange.float16) for _ in range(3)]
    make(arrangement, matmul, tensors, caller="cuda", kernel_name="product", output_dir=tmp_path, num_warps=4)
    values = np.random.default_rng(0).integers(-2, 3, (size, size)).astype(np.float16)
    a, out = launcher.to_device(values), launcher.zeros((size, size), "float16")
    shape, strides = (ctypes.c_uint64 * 2)(size, size), (ctypes.c_int64 * 2)(size, 1)
    args = [CTensor(each.address, ctypes.addressof(shape), ctypes.addressof(strides)) for each in (a, a, out)]
    assert ctypes.CDLL(str(tmp_path / "product.so")).launch_product(ctypes.c_void_p(), *args) == 0
    np.testing.assert_array_equal(out.numpy(), values @ values)


def test_meta_parameters_leave_the_call_and_a_build_is_reused_until_it_changes(tmp_path):
    def build(shift, **options):
        configs = [((arrange.float32,), {"block": block}, {"num_warps": 2}) for block in (128, 64)]

        def shifted(dtype, block):
            return premake(dtype, shift, block)

        return arrange.build(shifted, configs, meta_parameters=["block"], output_dir=tmp_path, **options)

    kernel, out = build(1, lazy=True), launcher.zeros(300)
    assert not list(tmp_path.iterdir())
    kernel(launcher.to_device(X), 1.0, 1, out, arrange.float32)
    np.testing.assert_array_equal(out.numpy(), X + 1)
    (row,) = csv.DictReader((tmp_path / "shifted.csv").read_text().splitlines())
    assert row["dtype"] == "10" and row["block"] in ("128", "64")

    first = (tmp_path / "shifted.so").stat().st_ino
    build(1)
    assert (tmp_path / "shifted.so").stat().st_ino == first
    build(5)
    assert (tmp_path / "shifted.so").stat().st_ino != first


@pytest.mark.parametrize(
    "options, words",
    [
        ({"dtype": None}, "give x a dtype"),
        ({"shift": None}, "a value"),
        ({"block": Symbol("B", constexpr=True)}, "of B"),
    ],
)
def test_what_cannot_be_known_ahead_is_refused(options, words, tmp_path):
    with pytest.raises(WarpyardError, match=words):
        make(*premake(**options), caller="cuda", kernel_name="k", output_dir=tmp_path)


def test_keys_are_what_premake_takes_in_its_order(tmp_path):
    def flexible(dtype, gain=0.5, flag=None, **options):
        return premake(dtype, **options)

    library = arrange.build(flexible, [((arrange.float32,), {"block": 64}, {})], output_dir=tmp_path, lazy=True)
    assert library.keys == ["dtype", "flag", "block"]


def test_configs_that_c_cannot_tell_apart_are_refused(tmp_path):
    with pytest.raises(WarpyardError, match="None and 0"):
        arrange.build(premake, [((), {"shift": shift}, {}) for shift in (None, 0)], output_dir=tmp_path)


def test_the_users_own_files_are_never_replaced(tmp_path):
    (tmp_path / "one.cpp").write_text("int mine;")
    arrangement, application, tensors = premake()
    make(arrangement, application, tensors)
    with pytest.raises(WarpyardError, match="not written by a build"):
        arrange.aot.aot(application, kernel_name="one", output_dir=tmp_path, num_warps=2)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["int mine;"]
    with pytest.raises(WarpyardError, match="existing directory"):
        arrange.aot.aot(application, kernel_name="one", output_dir=tmp_path / "absent")
