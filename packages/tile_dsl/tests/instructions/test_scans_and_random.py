import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.core import CompileError
from warpyard.tile_dsl import float32, int32, uint32, uint64, void_p
from warpyard.tile_dsl.layout import local, replicated, spatial

UFUNCS = {
    "add": (np.add, 0),
    "mul": (np.multiply, 1),
    "max": (np.maximum, -(2**31)),
    "min": (np.minimum, 2**31 - 1),
    "and": (np.bitwise_and, -1),
    "or": (np.bitwise_or, 0),
    "xor": (np.bitwise_xor, 0),
}


class Scan(td.Script):
    def __init__(self, layout, dtype, op):
        super().__init__()
        self.layout, self.dtype, self.op = layout, dtype, op

    def __call__(self, source: void_p, results: void_p):
        self.attrs.warps = -(-self.layout.spatial_size // 32)
        self.attrs.blocks = 1
        shape = self.layout.shape
        result = self.global_view(results, dtype=self.dtype, shape=[2, 2, *shape])
        with self.thread_group(0, self.layout.spatial_size):
            x = self.load_global(self.global_view(source, dtype=self.dtype, shape=shape), offsets=[0, 0], shape=shape)
            self.annotate_layout(x, self.layout)
            for dim in (0, 1):
                result[dim, 0] = self.scan(x, dim=dim, op=self.op)
                result[dim, 1] = self.scan(x, dim=dim, op=self.op, exclusive=True)


def check_scans(layout, dtype, op, values):
    source, results = td.empty(layout.shape, dtype).fill_from(values), td.zeros((2, 2, *layout.shape), dtype)
    Scan(layout, dtype, op)(source.storage, results.storage)
    (ufunc, identity), values = UFUNCS[op], source.numpy()
    for dim, (inclusive, exclusive) in enumerate(results.numpy()):
        expected = ufunc.accumulate(values, dim, dtype=values.dtype)
        np.testing.assert_array_equal(inclusive, expected)
        np.testing.assert_array_equal(exclusive, np.delete(np.insert(expected, 0, identity, dim), -1, dim))


@st.composite
def layouts(draw):
    factors = [spatial(2, 1), spatial(1, 4), spatial(1, 2), local(2, 1), local(1, 3), replicated(1, 1, num_workers=2)]
    layout = local(1, 1)
    for factor in draw(
        st.permutations([*factors, draw(st.sampled_from([spatial(3, 1), spatial(1, 4), spatial(2, 1)]))])
    ):
        layout = layout * factor
    return layout


@settings(max_examples=10)
@given(layouts(), st.sampled_from(list(UFUNCS)))
def test_scans_in_any_layout(layout, op):
    check_scans(layout, int32, op, np.random.default_rng(0).integers(-99, 99, layout.shape) | (op == "mul"))


@pytest.mark.parametrize(
    ("dtype", "layout"),
    [(td.f32, spatial(2, 64).local(2, 2)), (td.f16, spatial(3, 5)), (td.i64, spatial(4, 16)), (td.u8, spatial(1, 64))],
    ids=lambda value: getattr(value, "name", ""),
)
def test_sums_of_other_types(dtype, layout):
    check_scans(layout, dtype, "add", np.random.default_rng(0).integers(0, 20, layout.shape))


def philox(seed, offsets, rounds=10):
    words, key = [offsets.astype(object), *[0 * offsets.astype(object)] * 3], [seed % 2**32, seed >> 32]
    for _ in range(rounds):
        a, b = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = [b >> 32 ^ words[1] ^ key[0], b % 2**32, a >> 32 ^ words[3] ^ key[1], a % 2**32]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return np.array(words).astype(np.uint32)


class Draw(td.Script):
    def __call__(self, seed: uint64, words_ptr: ~uint32, reals_ptr: ~float32):
        self.attrs.warps = 4
        self.attrs.blocks = 1
        offsets = self.register_tensor(dtype=uint32, shape=[512], init=lambda i: i)
        words, reals = (
            self.global_view(words_ptr, dtype=uint32, shape=[5, 512]),
            self.global_view(reals_ptr, dtype=float32, shape=[2, 512]),
        )
        for row, word in enumerate([*self.randint4x(seed, offsets), self.randint(seed, offsets, n_rounds=7)]):
            words[row] = word
        reals[0] = self.rand(seed, offsets)
        reals[1] = self.randn(seed, offsets)


@pytest.mark.parametrize("seed", [0, 0xFEDCBA9876543210])
def test_random_numbers(seed):
    words, reals, offsets = launcher.empty((5, 512), "uint32"), launcher.empty((2, 512), "float32"), np.arange(512)
    Draw()(seed, words, reals)
    expected = philox(seed, offsets)
    np.testing.assert_array_equal(words.numpy(), [*expected, philox(seed, offsets, 7)[0]])
    if seed == 0:  # Random123's known answer for a zero counter and key.
        assert words.numpy()[:4, 0].tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    signed = expected[:2].view(np.int32)
    u, v = np.where(signed < 0, ~signed, signed).astype(np.float32) * np.float32(4.6566127342e-10)
    np.testing.assert_array_equal(reals.numpy()[0], u)
    np.testing.assert_allclose(reals.numpy()[1], np.sqrt(-2 * np.log(u)) * np.cos(2 * np.pi * v), atol=1e-5)


class Talk(td.Script):
    def __init__(self, text):
        super().__init__()
        self.text = text

    def __call__(self, number: int32):
        self.attrs.warps = 2
        self.attrs.blocks = 1
        self.printf(self.text, number, number, "ok")
        tile = self.register_tensor(dtype=td.float16, shape=[2, 2], init=lambda i, j: 2 * i + j)
        self.print_tensor("tile ", tile)
        shared = self.shared_tensor(dtype=int32, shape=[2, 2])
        self.store_shared(shared, tile.to(int32))
        self.print_tensor("row ", shared[1], fmt="<%d>")


def test_printing(capfd):
    import ctypes

    Talk('"%d" \\ %.1f%% %s\n')(7)
    launcher.devices.named().synchronize()
    ctypes.CDLL(None).fflush(None)
    lines = ['"7" \\ 7.0% ok', "tile float16[2, 2]", " 0.00  1.00", " 2.00  3.00", "row int32[2]", "<2> <3>"]
    assert capfd.readouterr().out.splitlines() == lines


@pytest.mark.parametrize(("text", "message"), [("%d", "takes 1 values"), ("%d %n %s", "'%n'"), ("%s %d %s", "%s goes")])
def test_a_format_that_does_not_fit_is_refused(text, message):
    with pytest.raises(CompileError, match=message):
        Talk(text)(7)
