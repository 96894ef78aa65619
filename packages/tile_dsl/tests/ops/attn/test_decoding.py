"""Attention for a few queries, whose keys are split between blocks."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard.tile_dsl import ops
from warpyard.tile_dsl.ops.attn.attention import prepare
from warpyard.tile_dsl.ops.calls import prepared

full = pytest.mark.full


@pytest.mark.parametrize(
    ("heads", "kv_heads", "queries", "size"),
    [
        (14, 2, 1, 128),
        pytest.param(6, 2, 5, 64, marks=full),
        pytest.param(3, 3, 1, 64, marks=full),
        pytest.param(8, 2, 16, 96, marks=full),
        pytest.param(71, 1, 2, 64, marks=full),
        pytest.param(4, 1, 3, 256, marks=full),
        pytest.param(2, 1, 40, 8, marks=full),
    ],
)
def test_matches_numpy(heads, kv_heads, queries, size, target, reference):
    arrays = reference.inputs(2, heads, kv_heads, queries, 900, size, ml_dtypes.bfloat16)
    assert [each.kernel.name for each in prepared(prepare, *map(reference.placed, arrays)).launches] == [
        "DecodingAttention"
    ]
    reference.check(arrays, causal=True, return_lse=True)


@settings(max_examples=10)
@given(
    ranges=st.lists(st.tuples(st.integers(-5, 700), st.integers(-5, 1600)), min_size=1, max_size=4),
    window=st.sampled_from([1, 100, 700, 5000]),
)
def test_all_options_with_nan_outside_each_rows_keys(ranges, window, target, reference):
    q, k, v = reference.inputs(len(ranges), 4, 2, 2, 1500, 40)
    for row, (first, last) in enumerate(ranges):
        for array in (k, v):
            array[row, :, : max(first, 0)] = array[row, :, max(last, 0) :] = np.nan
    options = {"window": window, "softcap": 3.0, "sinks": np.array([-1, 2.5, 0, 9], np.float16), "return_lse": True}
    reference.check([q, k, v], causal=True, key_range=np.array(ranges, np.int32), **options)


@pytest.mark.parametrize(("heads", "queries", "keys"), [(7, 1, 20000), pytest.param(8, 8, 9000, marks=full)])
def test_so_many_pieces_that_they_are_joined_in_groups(heads, queries, keys, reference, monkeypatch):
    monkeypatch.setenv("WARPYARD_CHECK", "1")
    arrays = reference.inputs(1, heads, 1, queries, keys, 128, ml_dtypes.bfloat16)
    for _ in range(2):  # The second call finds the counters as the first left them.
        reference.check(arrays, causal=True, return_lse=True)


@pytest.mark.parametrize("lengths", [(500, 3000), pytest.param((450,) * 30, marks=full)], ids=["cut", "uncut"])
def test_every_configuration_is_right_and_free_of_races(lengths, reference):
    arrays = reference.inputs(len(lengths), 8, 2, 1, max(lengths), 128)
    ranges = np.array([(3, length) for length in lengths], np.int32)
    given, placed = [*map(reference.placed, arrays)], reference.placed(ranges)
    ((kernel, arguments),) = prepared(prepare, *given, key_range=placed).launches
    for config in kernel.call(*arguments).configs():
        out = reference.placed(np.full_like(arrays[0], np.nan))
        ((_, arguments),) = prepared(prepare, *given, key_range=placed, out=out).launches
        kernel.using(config=config)(*arguments)
        reference.assert_batch(out.numpy(), *arrays, key_range=ranges)


@full
def test_more_tiles_than_blocks_with_uneven_lengths(reference):
    ranges = np.stack([np.zeros(150, np.int64), np.random.default_rng(0).integers(0, 400, 150)], 1)
    reference.check(reference.inputs(150, 2, 2, 1, 400, 64), key_range=ranges)


@pytest.mark.gpu
def test_one_graph_serves_every_length(reference):
    torch = pytest.importorskip("torch")
    arrays = reference.inputs(3, 8, 2, 1, 20000, 128)
    q, k, v = (torch.from_numpy(each).cuda() for each in arrays)
    ranges, graph = torch.zeros(3, 2, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    ops.attention(q, k, v, key_range=ranges)
    with torch.cuda.graph(graph):
        out = ops.attention(q, k, v, key_range=ranges)
    for lengths in [(20000, 1, 777), (5, 0, 64), (3000, 19999, 3000)]:
        ranges[:, 1] = torch.tensor(lengths)
        graph.replay()
        reference.assert_batch(out.cpu().numpy(), *arrays, key_range=ranges.cpu().numpy())


@full
@pytest.mark.emulator
@pytest.mark.parametrize(("queries", "size"), [(4, 64), (4, 128), (8, 128), (4, 256), (200, 256)])
def test_gpus_with_little_shared_memory(queries, size, reference, monkeypatch):
    monkeypatch.setenv("WARPYARD_TARGET", "sm_86")
    reference.check(reference.inputs(1, 8, 1, queries, 300, size), causal=True)
