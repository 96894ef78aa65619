"""Each configuration of the two kernels, and the cost model that chooses among them."""

from dataclasses import replace

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import Target
from warpyard.tile_dsl import bfloat16, ops
from warpyard.tile_dsl.dtypes import NARROW_TYPES
from warpyard.tile_dsl.ops.calls import prepared
from warpyard.tile_dsl.ops.lowbit.packing import Encoding
from warpyard.tile_dsl.ops.products import kernels
from warpyard.tile_dsl.ops.products.cost import expected_tiles
from warpyard.tile_dsl.ops.products.hopper import HopperProduct
from warpyard.tile_dsl.ops.products.matmul import prepare
from warpyard.tile_dsl.ops.products.portable import PortableProduct
from warpyard.tile_dsl.ops.products.recipe import Gate, Recipe

TABLES = {"hopper": kernels.HOPPER, "apart": kernels.HOPPER_APART, "portable": kernels.PORTABLE}
QUICK = {
    ("hopper", (8, 2, 1, 4, 0, 112, 2, 1)),
    ("hopper", (32, 2, 2, 1, 2, 227, 1, 1)),
    ("apart", (208, 2, 1, 1, 1, 227, 1, 1)),
    ("portable", (80, 2, 2, 1, 99, 1)),
}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float16)


@pytest.mark.parametrize(
    ("table", "row"),
    [
        pytest.param(table, row, marks=() if (table, row) in QUICK else pytest.mark.full)
        for table, rows in TABLES.items()
        for row in rows
    ],
    ids=str,
)
def test_each_configuration(table, row, monkeypatch, overwritten_operands):
    """The last tile of tokens is short. The tokens are whole numbers up to 127, which int8 keeps exactly."""
    if table == "portable":
        monkeypatch.setenv("WARPYARD_TARGET", "sm_80")
    x = np.random.default_rng(0).integers(-127, 128, (row[0] + 5, 2176)).astype(np.float16)
    x[:, 0] = 127
    weight = ops.quantize(normal(330, 2176) / 8, "int4", activations="int8" if table == "apart" else None)
    work = prepared(prepare, launcher.to_device(x), weight)
    *before, (usual, arguments) = work.launches
    if table != "portable" and "Hopper" not in usual.name:
        pytest.skip("needs sm_90a")
    kernel = (PortableProduct if table == "portable" else HopperProduct)(usual.source.schedules.fixed["recipe"], *row)
    for each, given in (*before, (kernel, arguments)):
        each(*given)
    expected = x.astype(np.float64) @ weight.dequantize().T
    assert np.linalg.norm(work.result.numpy() - expected) <= 2e-3 * np.linalg.norm(expected)
    assert not kernel.variant(*arguments).notes, "the assembler serialised the wgmmas, or a layout had to be converted"
    if "wgmma" in kernel.variant(*arguments).ptx:
        assert not overwritten_operands(kernel.variant(*arguments))


@pytest.mark.parametrize(
    ("dtype", "activations", "activation", "row"),
    [
        ("int4", "float8_e4m3", None, (256, 2, 1, 1, 1, 227, 1, 1)),
        ("int8", "int8", None, (64, 3, 1, 1, 1, 227, 1, 1)),
        ("uint4", None, "silu", (64, 2, 2, 1, 2, 227, 1, 1)),
        *(
            pytest.param("int4", None, None, row, marks=pytest.mark.full)
            for row in kernels.HOPPER
            if 64 <= row[0] < 256
        ),
        *(
            pytest.param(dtype, "float8_e4m3", activation, row, marks=pytest.mark.full)
            for dtype, activation in [("float8_e4m3", None), ("uint4", "silu")]
            for row in kernels.HOPPER_APART
            if row[0] >= 64 and (row[1] == 2 or not activation)
        ),
    ],
    ids=str,
)
def test_results_that_leave_through_shared_memory(dtype, activations, activation, row, overwritten_operands):
    """Equal to those stored directly. Some blocks have two tiles, and the last tiles are short both ways."""
    tokens, rows = row[0], 64 * row[1] * row[2]
    m, n = tokens + 13, 67 * rows - (128 if activation else 8)
    weight = ops.quantize(normal(n, 128) / 8, dtype, 64, activations=activations)
    given = normal(m, 128), normal(n), normal(m, n // 2 if activation else n)
    (x, bias, residual), results = map(launcher.to_device, given), []
    for streams_out in (False, True):
        out = launcher.to_device(np.full_like(given[2], np.nan))
        work = prepared(prepare, x, weight, bias, activation=activation, residual=residual, out=out)
        *before, (usual, arguments) = work.launches
        if "Hopper" not in usual.name:
            pytest.skip("needs sm_90a")
        kernel = HopperProduct(replace(usual.source.schedules.fixed["recipe"], streams_out=streams_out), *row)
        for each, values in (*before, (kernel, arguments)):
            each(*values)
        results.append(out.numpy())
    np.testing.assert_array_equal(*results)
    assert np.isfinite(results[0]).all()
    variant = kernel.variant(*arguments)
    assert not variant.notes and not overwritten_operands(variant)
    assert "cp.async.bulk.commit_group" in variant.ptx


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(row, marks=() if row[:2] in [(208, 2), (88, 3)] or row[:4] == (64, 2, 1, 2) else pytest.mark.full)
        for row in kernels.HOPPER_APART
        if row[0] >= 64
    ],
    ids=str,
)
@pytest.mark.parametrize("group_size", [128, None])
def test_weights_that_stay_in_shared_memory(row, group_size):
    """The tokens are halves up to 3.5, which fp8 keeps exactly. K is long enough for the ring to wrap."""
    x = np.random.default_rng(0).integers(-7, 8, (row[0] + 5, 1400)).astype(np.float16) / 2
    x[:, 0] = 3.5
    weight = ops.quantize(normal(330, 1400), "float8_e4m3", group_size, activations="float8_e4m3")
    work = prepared(prepare, launcher.to_device(x), weight)
    (rounding, given), (usual, arguments) = work.launches
    if "Hopper" not in usual.name:
        pytest.skip("needs sm_90a")
    kernel = HopperProduct(usual.source.schedules.fixed["recipe"], *row)
    rounding(*given)
    kernel(*arguments)
    expected = x.astype(np.float64) @ weight.dequantize().T
    assert np.linalg.norm(work.result.numpy() - expected) <= 2e-3 * np.linalg.norm(expected)
    variant = kernel.variant(*arguments)
    assert not variant.notes and "ldmatrix" not in variant.ptx


@pytest.mark.parametrize(
    ("dtype", "activations", "activation", "row"),
    [
        ("float8_e4m3", "float8_e4m3", "silu", (208, 2, 1, 1, 1, 227, 1, 1)),
        ("uint4", "int8", None, (48, 2, 1, 2, 1, 227, 1, 1)),
        ("int8", "int8", None, (16, 2, 1, 2, 1, 112, 2, 1)),
    ],
    ids=str,
)
def test_a_scale_that_is_applied_once_gives_what_it_does_in_every_unit(dtype, activations, activation, row):
    """K is cut among blocks, and ends within a step."""
    weight = ops.quantize(normal(256, 2100) * np.logspace(-2, -1, 256)[:, None], dtype, None, activations=activations)
    x, results = launcher.to_device(normal(row[0] - 3, 2100)), []
    for one_scale in (False, True):
        work = prepared(prepare, x, weight, activation=activation)
        (rounding, given), (usual, arguments) = work.launches
        if "Hopper" not in usual.name:
            pytest.skip("needs sm_90a")
        recipe = usual.source.schedules.fixed["recipe"]
        assert recipe.one_scale
        rounding(*given)
        HopperProduct(replace(recipe, one_scale=one_scale), *row)(*arguments)
        results.append(work.result.numpy().astype(np.float64))
    assert np.linalg.norm(results[0] - results[1]) < 1e-4 * np.linalg.norm(results[0])


@pytest.mark.parametrize(("m", "n", "streams_out"), [(1100, 4096, True), (1000, 4096, False), (1100, 4100, False)])
def test_only_large_results_with_aligned_rows_are_streamed(m, n, streams_out, monkeypatch):
    monkeypatch.setenv("WARPYARD_TARGET", "sm_90a")
    work = prepared(prepare, launcher.zeros((m, 128), "float16"), ops.quantize(normal(n, 128), "int4"))
    assert work.launches[-1].kernel.source.schedules.fixed["recipe"].streams_out == streams_out


def test_weights_that_may_still_be_written_give_the_same_result():
    dense, x = normal(128, 8192), normal(1, 8192)
    weight = ops.quantize(dense, "int4")
    early, late = (ops.quantized_matmul(launcher.to_device(x), replace(weight, settled=s)) for s in (True, False))
    expected = x.astype(np.float64) @ weight.dequantize().T
    assert np.linalg.norm(early.numpy() - expected) <= 2e-3 * np.linalg.norm(expected)
    np.testing.assert_array_equal(early.numpy(), late.numpy())


def chosen(m, n, k, target="sm_90a", experts=0, **attributes):
    recipe = Recipe(ops.quantize(normal(1, 256), "int4").encoding, bfloat16, experts=experts)
    source = kernels.kernel_for(recipe, m, target == "sm_90a").source
    device = {**Target.parse(target).attributes, **attributes}
    costs = source.costs(source.space.configs(device), (m, n, k), device)
    return min(costs, key=costs.get)


def test_the_tiles_follow_the_tokens():
    for m in (1, 13, 45, 137, 283, 700, 5000):
        tokens = chosen(m, 14336, 4096)["block_tokens"]
        assert min(m / 3, 96) <= tokens and -(-m // tokens) * tokens <= 1.2 * m + 8
    assert chosen(256, 1536, 2048, experts=128)["block_tokens"] == 8
    assert chosen(32768, 1536, 2048, experts=128)["block_tokens"] in (96, 144)  # Two tiles of 128 would often not do.


def test_the_tiles_follow_the_card():
    def area(config):
        return config["block_tokens"] * config["warp_groups"] * config["bands"]

    assert area(chosen(512, 2048, 2048)) < area(chosen(512, 2048, 2048, MULTIPROCESSOR_COUNT=16))
    for m in (1, 40, 4096):
        config = chosen(m, 14336, 4096, "sm_86")
        assert config["shared_kib"] * config["residents"] <= 99


@pytest.mark.parametrize(("m", "experts", "block_tokens"), [(8, 128, 8), (900, 128, 8), (4096, 32, 144), (9000, 8, 16)])
def test_the_expected_number_of_tiles(m, experts, block_tokens, rng):
    counts = rng.multinomial(m, [1 / experts] * experts, 200)
    wanted = (-(-counts // block_tokens)).sum(1).mean(), (counts > 0).sum(1).mean()
    assert expected_tiles(m, experts, block_tokens) == pytest.approx(wanted, rel=0.05)


@pytest.mark.parametrize("hopper", [True, False])
def test_every_format_has_a_candidate_for_every_size(hopper):
    """The largest units have groups of 16 and all four tables. A small card must have room for one of the portable."""
    for encoding in [None, *(Encoding(dtype, 8, True, True, True) for dtype in NARROW_TYPES if dtype.nbits in (1, 8))]:
        recipe = Recipe(encoding, bfloat16, gate=Gate("silu", False, 7.0, 1.702), experts=1024)
        for tokens in (8, 16, 32, 64, 128, 256, 512):
            assert any(hopper or row[4] <= 99 for row in kernels.candidates(recipe, tokens, hopper))
