"""Tiles that blocks send to one another with no flag."""

import numpy as np
import pytest

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.core import CompileError
from warpyard.tile_dsl import float32, int32
from warpyard.tile_dsl.instructions.mail import collect, post
from warpyard.tile_dsl.layout import local


class Gather(td.Script):
    """Every block sends its row to the last, which takes three at a time."""

    def __init__(self, run=4):
        super().__init__()
        self.row = local(1, 256 // 64 // run).spatial(1, 64).local(1, run)

    def __call__(self, count: int32, given_ptr: ~float32, found_ptr: ~float32):
        self.attrs.warps, self.attrs.blocks = 2, count
        given = self.global_view(given_ptr, dtype=float32, shape=[count, 256])
        found = self.global_view(found_ptr, dtype=float32, shape=[9, 256])
        boxes, own = self.global_tensor(float32, [count, 256], requires_clean=True), [self.blockIdx.x, 0]
        post(boxes, self.load_global(given, offsets=own, layout=self.row), own, self.row)
        if self.blockIdx.x == count - 1:
            for first in range(0, 9, 3):
                self.store_global(found, collect(boxes, [first, 0], local(3, 1) * self.row), offsets=[first, 0])


def test_every_value_arrives_and_nothing_stays_for_the_next_launch(run, rng):
    special = np.float32([0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, -1e-45]).view(np.uint32)
    for count in (8, 5, 9, 1):
        given = rng.integers(0, 2**32, (count, 256), np.uint32)
        given[:, ::2], given[-1, 64:] = rng.choice(special, (count, 128)), 0
        found, expected = np.ones((9, 256), np.float32), np.full((9, 256), 0x80000000, np.uint32)
        run(Gather(), count, given.view(np.float32), found)
        expected[:count][given > 0] = given[given > 0]
        np.testing.assert_array_equal(found.view(np.uint32), expected)


def test_a_layout_with_short_runs_is_refused():
    with pytest.raises(CompileError, match="aligned runs of four words"):
        Gather(2)(1, launcher.zeros(256, "float32"), launcher.zeros((9, 256), "float32"))
