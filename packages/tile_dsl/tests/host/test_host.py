"""Host tensors, utilities, options, targets and the foreign module paths."""

import importlib
import subprocess
import sys
from unittest import SkipTest

import numpy as np
import pytest

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.launcher import settings
from warpyard.tile_dsl import utils
from warpyard.tile_dsl.settings import target


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def own_settings(monkeypatch):
    monkeypatch.setattr(settings, "overrides", {})


def test_packing_views_and_assignment():
    tensor = td.from_numpy(np.array([[5, 2, 7, 0]] * 2, np.int32)).to(td.uint3b)
    assert launcher.to_numpy(tensor.storage).tolist() == [0xD5, 0x51, 0x1D]
    assert tensor.view(dtype=td.uint6b).numpy().tolist() == [[21, 7], [21, 7]]
    copy = tensor.clone()
    copy[1, 1:3] = 9
    assert (copy.numpy()[1].tolist(), tensor.numpy()[1].tolist()) == ([5, 1, 1, 0], [5, 2, 7, 0])
    assert tensor.to(td.float4_e2m1).numpy()[0].tolist() == [4, 2, 6, 0]
    assert "uint3b" in str(tensor) and "5 2 7 0" in str(tensor)
    with pytest.raises(AssertionError, match="differ in size"):
        tensor.view(dtype=td.uint8)


def test_constructors():
    assert td.full([3, 3], 2.6, td.float5_e2m2).numpy().tolist() == [[2.5] * 3] * 3
    assert (td.ones([2], td.int64).numpy().tolist(), td.zeros([0, 3], td.i4).numpy().shape) == ([1, 1], (0, 3))
    assert set(td.randint(-2, 2, [500], td.int3b).numpy()) == {-2, -1, 0, 1}
    assert abs(td.rand([4000], td.f16).numpy().mean() - 0.5) < 0.05
    assert abs(td.randn([4000], td.bf16).numpy().std() - 1) < 0.1


def test_torch_shares_memory(torch):
    source = torch.arange(6, dtype=torch.float16, device="cuda" if torch.cuda.is_available() else "cpu").reshape(2, 3)
    assert td.from_torch(source).torch().data_ptr() == source.data_ptr()
    fp8 = td.from_torch(source).to(td.float8_e4m3)
    assert isinstance(fp8.storage, torch.Tensor) and torch.equal(fp8.torch().half(), source)
    assert td.view_torch(source, dtype=td.int4b, shape=[24]).data_ptr() == source.data_ptr()
    assert utils.dtype_from_torch(utils.dtype_to_torch(td.boolean)) is td.boolean
    with pytest.raises(AssertionError, match="takes 13 bytes"):
        td.view_torch(source, dtype=td.int4b, shape=[25])
    with pytest.raises(ValueError, match="contiguous"):
        td.from_torch(source.T)
    with pytest.raises(TypeError, match="torch has no int4b"):
        td.zeros([2], td.int4b).torch()


@pytest.mark.parametrize("dtype", [td.int3b, td.float6_e3m2, td.float16], ids=str)
def test_the_cast_kernel_on_a_ragged_size(dtype):
    values = td.from_numpy(np.random.default_rng(0).uniform(-3, 3, 4099).astype(np.float32))
    result = td.zeros(values.shape, dtype)
    td.kernels.Cast(td.float32, dtype)(values.size, values.storage, result.storage)
    np.testing.assert_array_equal(result.numpy(), td.casts.decode(td.casts.encode(values.numpy(), dtype), dtype))


def test_nothing_needs_torch():
    program = "import sys, warpyard.tile_dsl as td; td.randn([9], td.f16).to(td.i4); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("path", "names"),
    [
        ("ir", "RegisterTensor SharedTensor GlobalTensor DataType RegisterLayout SharedLayout GlobalLayout"),
        ("ir.tensor", "GlobalTensor"),
        ("ir.layout", "RegisterLayout SharedLayout"),
        ("lang", "Script Class Attributes"),
        ("tensor", "Tensor"),
        ("hidet.ir", "DataType"),
        ("hidet.ir.type", "DataType void_p"),
        ("hidet.ir.dtypes", "bfloat16 int4b"),
    ],
)
def test_a_name_is_one_object_wherever_it_is_imported_from(path, names):
    module = importlib.import_module(f"warpyard.tile_dsl.{path}")
    assert all(getattr(module, name) is getattr(td, name) for name in names.split())


def test_shared_layout_is_both_a_function_and_a_module():
    from warpyard.tile_dsl.ir.layout import shared_layout
    from warpyard.tile_dsl.ir.layout.ops import shared_row_major_swizzle
    from warpyard.tile_dsl.ir.layout.shared_layout import Swizzle

    assert shared_layout([8, 64], [8, 64], [64, 1], Swizzle(3, 3, 3)) == shared_row_major_swizzle([8, 64], 2)


def test_targets():
    assert target.nvgpu_sm90a.supports(target.nvgpu_sm80) and not target.nvgpu_sm100a.supports(target.nvgpu_sm90a)
    assert target.nvgpu_sm103a.supports(target.nvgpu_sm100f) and not target.nvgpu_sm120a.supports(target.nvgpu_sm100f)
    assert (str(target.nvgpu_sm90a), target.nvgpu_sm89.properties.shared_memory_per_block) == ("nvgpu/sm90a", 99 << 10)
    before = td.get_current_target()
    with target.scope(target.nvgpu_sm80):
        arrays = [launcher.ArraySpec([64], "float32")] * 2
        assert {str(v.target) for v in td.kernels.Cast(td.f32, td.i32).build(64, *arrays).variants} == {"sm_80"}
        assert td.testing.requires.nvgpu_sm80(lambda: "ran")() == "ran"
        with pytest.raises(SkipTest):
            td.testing.requires.nvgpu_sm90(lambda: None)()
    assert td.get_current_target() == before


def test_the_cache_can_be_moved_and_cleared_but_nothing_else_is_deleted(tmp_path):
    folder = tmp_path / "café cache"
    td.option.cache_dir(folder)
    assert td.option.get_option("cache_dir") == str(folder)
    td.kernels.Cast(td.f32, td.u16)(8, launcher.zeros(8), launcher.zeros(8))
    assert any(path.is_file() for path in folder.rglob("*"))
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="not inside"):
        utils.clear_cache("..")
    utils.clear_cache()
    assert [path.name for path in folder.rglob("*")] == ["notes.txt"]


def test_bad_options_are_refused():
    with pytest.raises(ValueError, match="at least 1"):
        td.option.parallel_workers(0)
    with pytest.raises(ValueError, match="no option 'cache'"):
        td.option.get_option("cache")


def test_arithmetic():
    assert (utils.cdiv(7, 2), utils.idiv(6, 3), utils.floor_log2(9), utils.gcd(8, 12, 6)) == (4, 2, 3, 2)
    assert [n for n in range(9) if utils.is_power_of_two(n)] == [1, 2, 4, 8]
    with pytest.raises(AssertionError):
        utils.idiv(7, 2)


def test_a_profiler_is_handed_the_function_and_its_arguments(tmp_path, monkeypatch):
    profiler = tmp_path / "ncu"
    profiler.write_text('#!/bin/sh\nwhile [ "$1" != --export ]; do shift; done\nreport=$2; shift 2; "$@" > "$report"\n')
    profiler.chmod(0o755)
    (tmp_path / "my program.py").write_text("def work(a, b):\n    print(a * b)\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    report = utils.ncu_run(importlib.import_module("my program").work, 6, b=7)
    with open(report.report_path) as file:
        assert file.read() == "42\n"


@pytest.mark.gpu
def test_benchmark_func_grows_with_the_work(torch):
    small, large = (torch.zeros(size, device="cuda") for size in (1, 1 << 28))
    assert 0 < utils.benchmark_func(small.neg_) < utils.benchmark_func(large.neg_)
