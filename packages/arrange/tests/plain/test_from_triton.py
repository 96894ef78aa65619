"""`from_triton`: a Triton function as a kernel like any other."""

import collections
import math
import shutil
import subprocess

import numpy as np
import pytest
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st
from triton.tools.tensor_descriptor import TensorDescriptor

from warpyard import launcher
from warpyard.arrange import from_triton
from warpyard.core import ArgumentError, ArraySpec, CompileError, UnsupportedError
from warpyard.launcher.frontends import export_c
from warpyard.launcher.tuning import load_tuning_problem

DEVICE = "cuda" if launcher.frontends.devices.gpu_count() else "cpu"


@triton.jit
def axpy(x, y, out, n, alpha=2.0, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at, at < n) * alpha
    if y is not None:
        value += tl.load(y + at, at < n)
    tl.store(out + at, value, at < n)


def blocks(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def tuned(function, *sizes, **options):
    configs = [triton.Config({"BLOCK": size}, num_warps=1 + at) for at, size in enumerate(sizes)]
    return triton.autotune(configs, key=["n"], **options)(function)


def counting(n):
    return launcher.to_device(np.arange(n, dtype="f4"))


def check(kernel, n, *more, **named):
    x, out = counting(n), launcher.zeros(n)
    kernel(x, x, out, n, *more, **named)
    assert out.numpy().tolist() == [3 * i for i in range(n)]


def test_names_defaults_constexprs_and_none():
    kernel, x, out = from_triton(axpy, blocks), counting(100), launcher.zeros(100)
    for n in 1, 16, 100:
        check(kernel, n)
    for _ in range(2):
        kernel(x, None, n=100, out=out, alpha=0.5, BLOCK=32, num_warps=1)
        assert (out.numpy() == x.numpy() / 2).all()
    assert (
        kernel.call(x, None, out, 100, num_warps=1).plan(kernel.variant(x, None, out, 100, num_warps=1)).block[0] == 32
    )
    with pytest.raises(ArgumentError, match="has no argument beta"):
        kernel(x, None, out, 100, beta=1)


def test_a_grid_may_be_fixed_or_given_later():
    check(from_triton(axpy, (2,)), 100)
    check(from_triton(axpy).using(grid=4), 100, BLOCK=32)
    with pytest.raises(ArgumentError, match="a grid is a tuple"):
        check(from_triton(axpy), 100)


def test_a_grid_function_sees_its_variables_as_they_are_now():
    kernel, x, out = from_triton(axpy, lambda meta: (triton.cdiv(n, 64),)), counting(200), launcher.zeros(200)
    for n in 10, 10, 199:
        kernel(x, x, out, n)
    assert out.numpy()[198] == 594


def test_the_autotuners_configurations_are_the_space():
    kernel, x, out = from_triton(tuned(axpy, 32, 128), blocks), counting(200), launcher.zeros(200)
    results = kernel.tune(x, x, out, 200, reference=3 * x.numpy())
    assert sorted((each.config["BLOCK"], each.config["num_warps"]) for each in results) == [(32, 1), (128, 2)]
    assert (out.numpy() == 3 * x.numpy()).all()


def test_an_artifact_runs_other_sizes_and_exports_to_c(tmp_path):
    spec = ArraySpec(256, "float32")
    artifact = from_triton(tuned(axpy, 32, 128), blocks).build(spec, spec, spec, 256)
    loaded = launcher.load(artifact.save(tmp_path / "axpy.wyk"))
    for n, size in (1, 32), (77, 32), (304, 128):
        check(loaded.using(config={"BLOCK": size}), n, 2.0)
    export_c(artifact, tmp_path)
    if shutil.which("cc"):
        includes = [f"-I{each}" for each in launcher.frontends.toolchain.cuda_include_directories()]
        subprocess.run(["cc", "-fsyntax-only", *includes, tmp_path / "axpy.c"], check=True)


GRIDS = [
    lambda meta: (min(triton.cdiv(meta["n"], 7), 12), max(meta["n"] % 5, 1)),
    lambda meta: (math.ceil(meta["n"] / 12), triton.next_power_of_2(meta["n"]), 2),
    lambda meta: (-(-meta["x"].numel() // meta["BLOCK"]), meta["x"].shape[0] if meta["n"] > 9 else 1),
    lambda meta: [(meta["n"] > 3) + (meta["n"] > 40) + (-meta["n"] % 3) + (meta["n"] >> 2)],
]


@pytest.fixture(scope="module")
def with_grids():
    spec = ArraySpec(20, "float32")
    return [launcher.load(from_triton(axpy, grid).build(spec, None, spec, 20)) for grid in GRIDS]


@settings(max_examples=25)
@given(n=st.integers(1, 5000), size=st.integers(1, 300))
def test_a_recipe_gives_the_grid_that_python_does(with_grids, n, size):
    torch = pytest.importorskip("torch")
    x = torch.zeros(size, device=DEVICE)
    for grid, kernel in zip(GRIDS, with_grids, strict=True):
        args = x, None, x, n, 2.0, 64
        expected = (*grid({"n": n, "x": x, "BLOCK": 64}), 1, 1)[:3]
        assert kernel.call(*args).plan(kernel.variant(*args)).grid == expected


def test_any_other_grid_function_launches_and_is_refused_by_build():
    torch = pytest.importorskip("torch")
    kernel = from_triton(axpy, lambda meta: (int(meta["y"][0]),))
    x, out = torch.ones(128, device=DEVICE), torch.zeros(128, device=DEVICE)
    for programs in 1, 1, 2:
        x[0] = programs
        kernel(x, x, out, 128)
        assert out.count_nonzero() == 64 * programs
    with pytest.raises(UnsupportedError, match=r"test_from_triton.py:\d+: the grid function is more than arithmetic"):
        kernel.build(x, x, out, 128)


@triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
@triton.jit
def triple(x, y, out, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if EVEN:
        tl.store(out + at, 3 * tl.load(x + at))
    else:
        tl.store(out + at, 3 * tl.load(x + at, at < n), at < n)


def test_heuristics_follow_the_arguments_in_an_artifact_too():
    kernel, spec = from_triton(tuned(triple, 32, 64), blocks), ArraySpec(64, "float32")
    for candidate in kernel, launcher.load(kernel.build(spec, spec, spec, 64, configs=[{"BLOCK": 32}])):
        for n in 64, 48, 33:
            check(candidate, n)


def test_a_heuristic_size_is_a_guard():
    sized = triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["n"])})(axpy)
    kernel, spec = from_triton(sized, (1,)), ArraySpec(50, "float32")
    loaded = launcher.load(kernel.build(spec, spec, spec, 50))
    check(kernel, 200)
    check(loaded, 60, 2.0)
    with pytest.raises(ArgumentError, match="built for BLOCK=64.*n is 200"):
        check(loaded, 200, 2.0)


def test_pruned_configurations_never_run():
    def fitting(configs, named, **_):
        return [config for config in configs if config.kwargs["BLOCK"] >= named["n"]]

    kernel = from_triton(tuned(axpy, 32, 128, prune_configs_by={"early_config_prune": fitting}), (1,))
    check(kernel, 100)
    spec = ArraySpec(20, "float32")
    check(launcher.load(kernel.build(spec, spec, spec, 20)), 100, 2.0)


@pytest.mark.parametrize("tune", ["0", "1"])
def test_a_hook_that_zeroes_the_output_runs_before_each_launch(tune, monkeypatch):
    torch = pytest.importorskip("torch")

    @triton.jit
    def total(x, out, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.atomic_add(out, tl.sum(tl.load(x + at, at < n, 0)))

    monkeypatch.setenv("WARPYARD_TUNE", tune)
    configs = [triton.Config({"BLOCK": size}, pre_hook=lambda args: args["out"].zero_()) for size in (32, 64)]
    kernel, out = from_triton(triton.autotune(configs, ["n"])(total), blocks), torch.full((1,), 7.0, device=DEVICE)
    for _ in range(3):
        kernel(torch.ones(100, device=DEVICE), out, 100)
        assert out.item() == 100


Pair = collections.namedtuple("Pair", "x stride")


@triton.jit
def halve(value):
    return value / 2


def test_tuples_types_functions_and_annotated_scalars():
    @triton.jit
    def mixed(
        pair, out, big: tl.int64, exact: tl.float64, flag, FUNCTION: tl.constexpr, TYPE: tl.constexpr, S: tl.constexpr
    ):
        value = FUNCTION(tl.load(pair.x + tl.arange(0, S[0]) * pair.stride)).to(TYPE)
        tl.store(out + tl.arange(0, S[0]), value + tl.where(flag, (big << 33) + exact, 0))

    out = launcher.zeros(4, "float64")
    from_triton(mixed, (1,))(Pair(counting(12), 3), out, 1, 0.1, True, halve, tl.int32, (4, 1))
    assert out.numpy().tolist() == [value + (2**33 + 0.1) for value in (0, 1, 3, 4)]


@triton.jit
def product(a, b, out, K, BLOCK: tl.constexpr):
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    row, column = tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK
    for k in range(0, K, 32):
        total = tl.dot(a.load([row, k]), b.load([column, k]).T, total)
    out.store([row, column], total)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_descriptors_whose_blocks_a_hook_sets(target):
    torch = pytest.importorskip("torch")

    def set_blocks(args):
        args["a"].block_shape = args["b"].block_shape = [args["BLOCK"], 32]
        args["out"].block_shape = [args["BLOCK"]] * 2

    def grid(meta):
        return [triton.cdiv(size, meta["BLOCK"]) for size in meta["out"].shape]

    def operands(m, n, k):
        a, b = (torch.randint(-3, 4, (rows, k), device=DEVICE).half() for rows in (m, n))
        return a, b, torch.zeros(m, n, device=DEVICE)

    configs = [triton.Config({"BLOCK": 64}, pre_hook=set_blocks)]
    kernel = from_triton(triton.autotune(configs, ["K"])(product), grid).using(target=target)
    a, b, out = operands(70, 40, 48)
    described = [TensorDescriptor.from_tensor(each, [1, 1]) for each in (a, b, out)]
    kernel(*described, 48)
    assert torch.equal(out, a.float() @ b.float().T)
    loaded, (a, b, out) = launcher.load(kernel.build(*described, 48)), operands(8, 132, 80)
    loaded.using(target=target)(a, b, out, 80)
    assert torch.equal(out, a.float() @ b.float().T)


@pytest.mark.parametrize("blocks_in_cluster", [1, 2])
def test_descriptors_made_in_the_kernel_get_scratch_memory(blocks_in_cluster):
    @triton.jit
    def spread(x, out, rows):
        source = tl.make_tensor_descriptor(x, [rows, 32], [32, 1], [32, 32])
        at = tl.program_id(0) * 32 + tl.arange(0, 32)
        tl.store(out + at[:, None] + tl.arange(0, 32)[None, :] * rows, source.load([tl.program_id(0) * 32, 0]))

    x, out = np.arange(96 * 32, dtype="f4").reshape(96, 32), launcher.zeros((32, 96))
    from_triton(spread, (1,), num_ctas=blocks_in_cluster).using(grid=3)(launcher.to_device(x), out, 96)
    assert (out.numpy() == x.T).all()


def test_a_capture_is_tuned_without_the_function(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kernel = from_triton(tuned(axpy, 32, 128), blocks)
    kernel.capture_next_launch()
    check(kernel, 50)
    (path,) = tmp_path.glob("*.json")
    results = load_tuning_problem(path).search()
    assert (len(results), results.checked_against) == (2, "capture")


def test_it_is_compared_with_the_catalogue():
    @triton.jit
    def add(x, y, out, n, BLOCK: tl.constexpr = 128):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)

    (row,) = launcher.compare("add", (300,), kernels=[from_triton(add, blocks)], frontends=[])
    assert row.ok, row.message


def test_a_kernel_may_ask_for_its_target():
    @triton.jit
    def is_hopper(out):
        tl.store(out, 1 + tl.target_info.cuda_capability_geq(9))

    for target, expected in ("sm_80", 1), ("sm_90a", 2):
        out = np.zeros(1, "i4")
        from_triton(is_hopper, (1,)).using(device="emulator", target=target)(out)
        assert out[0] == expected


def test_an_error_names_the_line_and_its_callers():
    @triton.jit
    def lanes():
        return tl.arange(0, 3)

    @triton.jit
    def wrong(out):
        tl.store(out + lanes(), 1)

    with pytest.raises(CompileError, match=r"(?s)\.py:\d+: arange's range.*tl.arange\(0, 3\).*called here.*lanes\(\)"):
        from_triton(wrong, (1,))(launcher.zeros(4))
    with pytest.raises(ArgumentError, match="takes a @triton.jit function"):
        from_triton(blocks, (1,))
