"""How the products share out their tiles."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from warpyard import launcher
from warpyard.launcher.frontends import devices
from warpyard.tile_dsl import ops
from warpyard.tile_dsl.ops.calls import prepared
from warpyard.tile_dsl.ops.products.hopper import HopperProduct
from warpyard.tile_dsl.ops.products.matmul import prepare
from warpyard.tile_dsl.ops.products.portable import PortableProduct
from warpyard.tile_dsl.ops.products.schedule import plan_cut

RECORDER = """
from warpyard.tile_dsl.ops.products.schedule import Schedule

class Recorder(td.Script):
    column_bytes, leaves_room = 700, False

    def __init__(self, step_units, join_units, lead_units):
        super().__init__()
        self.step_units, self.join_units, self.lead_units = step_units, join_units, lead_units

    def __call__(self, down: int32, across: int32, steps: int32, slots: int32, in_step: int32, p: ~int32):
        self.attrs.blocks, self.attrs.warps = slots, 1
        out = self.global_view(p, dtype=int32, shape=[slots, down * across, 8])
        schedule = Schedule(self, down, across, steps, slots, in_step > 0)
        schedule.start(self.blockIdx.x)
        for index in self.range(schedule.jobs, unroll=1):
            tile, start, stop = schedule.job(index)
            sums = schedule.place_of_sums(tile), schedule.others(tile) if start == 0 and stop < steps else 0
            for at, value in enumerate([index, start, stop, schedule.worker, *sums, *schedule.place(tile)]):
                out[self.blockIdx.x, tile, at] = value
"""


@pytest.fixture(scope="module")
def recorder(load):
    return load(RECORDER)["Recorder"]


@pytest.mark.parametrize(
    "units", [(1, 4, 4), (2, 4, 4), (1, 4, 1), (1, 4, 0), (1, 2, 0), (2, 2, 0), (4, 2, 0)], ids=str
)
@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 8), st.integers(1, 6), st.integers(1, 200), st.integers(1, 24), st.booleans())
@example(2, 4, 100, 13, True)
@example(1, 5, 150, 13, True)
@example(1, 7, 70, 12, False)
def test_every_step_is_taken_once_and_reaches_its_owner(recorder, run, units, down, across, steps, slots, in_step):
    jobs = np.full((slots, down * across, 8), -1, np.int32)
    run(recorder(*units), down, across, steps, slots, int(in_step), jobs)
    left = down * across % slots
    product = SimpleNamespace(step_units=units[0], join_units=units[1])
    cut, taken, tiles = plan_cut(product, left, steps, slots, in_step), [], []
    for tile in jobs.transpose(1, 0, 2):
        blocks = sorted(np.flatnonzero(tile[:, 0] >= 0), key=lambda block: tile[block, 1])
        _, starts, stops, workers, places, others, token_tiles, row_tiles = tile[blocks].T.tolist()
        assert [*starts, steps] == [0, *stops] and starts == sorted(set(starts))
        assert others[0] == len(blocks) - 1
        assert places[1:] == list(range(workers[0] + 1, workers[0] + len(blocks)))
        assert blocks == sorted(blocks, reverse=True), "an owner would wait for a block that may not have started"
        taken += places[1:]
        tiles.append((token_tiles[0], row_tiles[0]))
    assert len(set(taken)) == len(taken) and all(place < cut.parts * left + cut.spare for place in taken)
    assert sorted(tiles) == list(np.ndindex(down, across))
    for block in jobs:
        starts = [start for index, start, *_ in sorted(block.tolist()) if index >= 0]
        assert sorted(starts, key=lambda start: start == 0) == starts, "a block would wait before it hands sums over"


@pytest.mark.parametrize(("tiles", "steps", "slots", "cuts"), [(5, 23, 20, 4), (8, 100, 13, 2), (5, 150, 13, 3)])
def test_tiles_that_have_weights_in_common_are_cut_alike(recorder, run, tiles, steps, slots, cuts):
    jobs = np.full((slots, tiles, 8), -1, np.int32)
    run(recorder(1, 4, 4), tiles, 1, steps, slots, 1, jobs)
    (starts,) = {frozenset(tile[:, 1].tolist()) - {-1} for tile in jobs.transpose(1, 0, 2)}
    assert len(starts) == cuts


@pytest.mark.parametrize(
    ("base", "row", "share"),
    [
        (HopperProduct, (8, 2, 1, 2, 4, 227, 1, 1), 0.6),
        (PortableProduct, (8, 2, 1, 1, 99, 1), 0.4),
        (PortableProduct, (32, 2, 1, 1, 99, 1), 0.4),
    ],
)
def test_a_product_with_tails(base, row, share, rng):
    slots = devices.named().attributes["MULTIPROCESSOR_COUNT"]
    across, units = int(share * slots / 2), 32 if share > 0.5 else 72
    x = rng.standard_normal((2 * row[0] - 3, 128 * units), np.float32).astype(np.float16)
    weight = ops.quantize(rng.standard_normal((128 * across, 128 * units), np.float32), "int4")
    work = prepared(prepare, launcher.to_device(x), weight)
    ((usual, arguments),) = work.launches
    if base is HopperProduct and "Hopper" not in usual.name:
        pytest.skip("needs sm_90a")
    recipe = usual.source.schedules.fixed["recipe"]
    cut = plan_cut(base.planned(recipe, *row), 2 * across, units // row[3], slots, True)
    assert cut.tail and cut.tails > 1
    base(recipe, *row)(*arguments)
    expected = x.astype(np.float64) @ weight.dequantize().T
    assert np.linalg.norm(work.result.numpy() - expected) <= 2e-3 * np.linalg.norm(expected)
