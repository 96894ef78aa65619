import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard.core import ArgumentError
from warpyard.tile_dsl import ops

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
full = pytest.mark.full


class Cache:
    """Sequences of (new, cached) tokens in shuffled pages. All that belongs to none of them is NaN."""

    def __init__(self, sequences, page=16, heads=4, kv_heads=2, size=64, stored=np.float16, index=np.int32):
        rng = np.random.default_rng(0)
        self.lengths = np.array([new + cached for new, cached in sequences], index)
        self.starts = np.cumsum([0, *(new for new, _ in sequences)]).astype(index)
        most = max(-(-int(self.lengths.max()) // page), 1)
        self.table = rng.permutation(len(sequences) * most).reshape(-1, most).astype(index)
        self.q = rng.standard_normal((self.starts[-1], heads, size)).astype(np.float16)
        self.pages = np.full((2, self.table.size, page, kv_heads, size), np.nan, stored)
        self.own = [rng.standard_normal((2, length, kv_heads, size)).astype(stored) for length in self.lengths]
        for row, own in zip(self.table, self.own, strict=True):
            keys = np.arange(own.shape[1])
            self.pages[:, row[keys // page], keys % page] = own
            row[-(-len(keys) // page) :] = -7

    def attend(self, reference, single=False, **options):
        arrays = self.q, *self.pages, self.table, self.lengths, None if single else self.starts
        given = {name: reference.placed(value) for name, value in options.items()}
        return [each.numpy() for each in ops.paged_attention(*map(reference.placed, arrays), return_lse=True, **given)]

    def check(self, reference, single=False, k_scale=1.0, v_scale=1.0, **options):
        found, lse = self.attend(reference, single, k_scale=k_scale, v_scale=v_scale, **options)
        for at, (k, v) in enumerate(self.own):
            rows = slice(*self.starts[at : at + 2])
            k, v = (
                each.astype(np.float64) * np.reshape(scale, (-1, 1)) for each, scale in ((k, k_scale), (v, v_scale))
            )
            arrays = (each.swapaxes(0, 1) for each in (found[rows], lse[rows], self.q[rows], k, v))
            reference.assert_sequence(*arrays, causal=True, **options)


@full
@pytest.mark.parametrize("page", [16, 64, 256])
def test_one_query_each(page, target, reference):
    Cache([(1, 700), (1, 0), (1, 15), (1, 16)], page, index=np.int64).check(reference, single=True)


@settings(max_examples=6)
@given(
    sequences=st.lists(st.tuples(st.sampled_from([0, 1, 1, 3, 9, 130]), st.integers(0, 300)), min_size=1, max_size=4),
    window=st.sampled_from([5, 150, 1000]),
)
def test_prompts_and_single_queries_in_one_call(sequences, window, target, reference):
    Cache([*sequences, (200, 21)]).check(reference, window=window, softcap=4.0, sinks=np.arange(4, dtype=np.float32))


@full
@pytest.mark.parametrize(("page", "size"), [(32, 128), (512, 72), (16, 256)])
def test_other_pages_and_sizes(page, size, target, reference):
    Cache([(140, 500), (1, 600), (70, 0), (2, 33)], page, size=size).check(reference)


@pytest.mark.parametrize(
    ("stored", "queries"), [(E4M3, 1), pytest.param(E4M3, 90, marks=full), pytest.param(E5M2, 90, marks=full)]
)
def test_eight_bit_pages_with_scales(stored, queries, target, reference):
    cache = Cache([(1, 300), (queries, 40)], stored=stored)
    cache.check(reference, single=queries == 1, k_scale=np.array([0.5, 1.25], np.float32), v_scale=3.0)


def test_bad_pages_lengths_and_starts_stay_inside_the_arrays(target, reference):
    """The emulator reports any access outside an array. The first sequence is sound, and must not suffer."""
    options = {"window": 1000, "softcap": 4.0, "sinks": np.arange(4, dtype=np.float32)}
    cache = Cache([(200, 21), (1, 100), (150, 9), (1, 50), (1, 50)])
    expected = cache.attend(reference, **options)[0][:200]
    cache.table[1, :3] = cache.table[2, :3] = cache.table.size, -1, 2**31 - 1
    cache.lengths[3:] = 2**31 - 1, -5
    cache.starts[-1] = 2**31 - 1
    np.testing.assert_array_equal(cache.attend(reference, **options)[0][:200], expected)


def test_bad_arguments_are_refused():
    cache = Cache([(2, 20), (1, 5)])
    q, (k, v), table, lengths, starts = cache.q, cache.pages, cache.table, cache.lengths, cache.starts
    for arguments, options, message in [
        ((q, k[:, :8], v[:, :8], table, lengths, starts), {}, "a page has 8 keys"),
        ((q, k, v, table, lengths), {}, "3 tokens for 2 sequences"),
        ((q, k, v, table[0], lengths, starts), {}, "page_table is .sequences, most pages"),
        ((q, k, v, table, lengths[:1], starts), {}, r"lengths must have the shape \(2,\)"),
        ((q, k, v.astype(np.float32), table, lengths, starts), {}, "v_pages has type float32"),
        ((q, k, v, table, lengths, starts), {"k_scale": np.ones(3, np.float32)}, "k_scale must be a number, or"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            ops.paged_attention(*arguments, **options)
