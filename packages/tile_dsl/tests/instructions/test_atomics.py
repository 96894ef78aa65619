import numpy as np
import pytest

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.core import CompileError
from warpyard.tile_dsl import float32, int32, void_p

UFUNCS = {"add": np.add, "sub": np.subtract, "min": np.minimum, "max": np.maximum, "xor": np.bitwise_xor}


class Scatter(td.Script):
    """One plane of `table` for each operation."""

    def __init__(self, space, dtype, ops):
        super().__init__()
        self.space, self.dtype, self.ops = space, dtype, ops

    def __call__(self, table: void_p, indices_ptr: ~int32, values_ptr: void_p):
        self.attrs.warps = 2
        self.attrs.blocks = 1
        indices = self.load_global(
            self.global_view(indices_ptr, dtype=int32, shape=[4, 32]), offsets=[0, 0], shape=[4, 32]
        )
        view = self.global_view(values_ptr, dtype=self.dtype, shape=[4, 32])
        values = self.load_global(view, offsets=[0, 0], shape=[4, 32])
        planes = self.global_view(table, dtype=self.dtype, shape=[len(self.ops), 4, 8])
        for plane, op in enumerate(self.ops):
            apply = getattr(self.atomic, f"{self.space}_scatter_{op}")
            if self.space == "global":
                apply(planes[plane], dim=1, indices=indices, values=values)
            else:
                shared = self.shared_tensor(dtype=self.dtype, shape=[4, 8])
                self.store_shared(shared, self.load_global(planes[plane], offsets=[0, 0], shape=[4, 8]))
                self.sync()
                apply(shared, dim=1, indices=indices, values=values)
                self.sync()
                self.store_global(planes[plane], self.load_shared(shared), offsets=[0, 0])


@pytest.mark.parametrize("space", ["global", "shared"])
@pytest.mark.parametrize("dtype", [td.i32, td.u32, td.i64, td.f32, td.f64, td.f16, td.bf16], ids=str)
def test_every_duplicate_counts(space, dtype):
    ops = list(UFUNCS)[: 5 if dtype.is_integer() else 2 if dtype.nbits == 16 else 4]
    random = np.random.default_rng(0)
    table = td.empty((len(ops), 4, 8), dtype).fill_from(random.integers(-9, 9, (len(ops), 4, 8)))
    values = td.empty((4, 32), dtype).fill_from(random.integers(-9, 9, (4, 32)))
    indices, expected = random.integers(0, 8, (4, 32), np.int32), table.numpy()
    for plane, op in zip(expected, ops, strict=True):
        UFUNCS[op].at(plane, (np.arange(4)[:, None], indices), values.numpy())
    Scatter(space, dtype, ops)(table.storage, launcher.to_device(indices), values.storage)
    np.testing.assert_array_equal(table.numpy(), expected)


class Previous(td.Script):
    def __call__(self, cells_ptr: ~int32, seen_ptr: ~int32):
        self.attrs.warps = 1
        self.attrs.blocks = 1
        cells, seen = [self.global_view(pointer, dtype=int32, shape=[5, 32]) for pointer in (cells_ptr, seen_ptr)]
        counting = self.register_tensor(dtype=int32, shape=[32], init=lambda i: i)
        reused = self.register_tensor(dtype=int32, shape=[32])
        self.atomic.global_add(cells[0], counting, sem="acq_rel", scope="sys", output=reused)
        seen[0] = reused
        seen[1] = self.atomic.global_exch(cells[1], counting)
        seen[2] = self.atomic.global_cas(cells[2], counting, -counting)
        four = self.register_tensor(dtype=int32, shape=[4], init=1)
        self.atomic.global_add(cells[3], four)
        self.atomic.global_add(cells[4, :4], 1, once=True)


def test_previous_values_and_copies():
    cells, seen, counting = (
        launcher.to_device(np.full((5, 32), 7, np.int32)),
        launcher.zeros((5, 32), "int32"),
        np.arange(32),
    )
    Previous()(cells, seen)
    assert (seen.numpy()[:3] == 7).all()
    expected = [7 + counting, counting, np.where(counting == 7, -7, 7), 7 + (counting < 4), 7 + (counting < 4)]
    np.testing.assert_array_equal(cells.numpy(), expected)


class Shuffle(td.Script):
    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype

    def __call__(self, source_ptr: void_p, order_ptr: ~int32, result_ptr: void_p):
        self.attrs.warps = 2
        self.attrs.blocks = 1
        source = self.global_view(source_ptr, dtype=self.dtype, shape=[16, 8])
        result = self.global_view(result_ptr, dtype=self.dtype, shape=[4, 16, 8])
        order = self.load_global(self.global_view(order_ptr, dtype=int32, shape=[16, 8]), offsets=[0, 0], shape=[16, 8])
        values = self.load_global(source, offsets=[0, 0], shape=[16, 8])
        shared = self.shared_tensor(dtype=self.dtype, shape=[16, 8])
        self.store_global_scatter(result[0], dim=0, indices=order, values=values)
        self.store_shared_scatter(shared, dim=0, indices=order, values=values)
        self.sync()
        result[1] = self.load_shared(shared)
        result[2] = self.gather(shared, dim=0, indices=order)
        result[3] = self.gather(source, dim=0, indices=order * 2 - 8)


@pytest.mark.parametrize("dtype", [td.f32, td.f16, td.u3], ids=str)
def test_scatter_and_gather(dtype):
    random = np.random.default_rng(0)
    values, order = random.integers(1, 8, (16, 8)), random.random((16, 8)).argsort(0).astype(np.int32)
    result = td.zeros((4, 16, 8), dtype)
    Shuffle(dtype)(td.empty((16, 8), dtype).fill_from(values).storage, launcher.to_device(order), result.storage)
    scattered = np.take_along_axis(values, order.argsort(0), 0)
    padded = np.take_along_axis(np.pad(values, [(8, 8), (0, 0)]), order * 2, 0)
    np.testing.assert_array_equal(result.numpy(), [scattered, scattered, values, padded])


class Turns(td.Script):
    """Blocks append their numbers in order; the first then waits for a signal from each, and cleans up."""

    def __call__(self, number: ~int32):
        self.attrs.warps = 2
        self.attrs.blocks = 5
        cell, flags = (
            self.global_view(number, dtype=int32, shape=[1]),
            self.global_tensor(int32, [2], requires_clean=True),
        )
        self.lock_semaphore(flags[0].item_ptr(), self.blockIdx.x)
        with self.single_thread():
            cell[0] = cell[0].item() * 6 + self.blockIdx.x + 1
        self.sync()
        self.release_semaphore(flags[0].item_ptr(), (self.blockIdx.x + 1) % 5)
        self.signal_semaphore(flags[1].item_ptr())
        if self.blockIdx.x == 0:
            self.lock_semaphore(flags[1].item_ptr(), 5)
            self.release_semaphore(flags[1].item_ptr(), 0)


def test_semaphores_order_blocks_on_every_launch():
    number = launcher.zeros(1, "int32")
    for _ in range(2):
        Turns()(number)
    assert number.numpy().tolist() == [int("1234512345", 6)]


def test_a_type_without_atomics_is_refused():
    with pytest.raises(CompileError, match="atomic xor works on int32.*not on float32"):
        Scatter("global", float32, ["xor"])(*(launcher.zeros((4, 32), "int32") for _ in range(3)))


class Surplus(td.Script):
    def __call__(self, cells_ptr: ~int32, seen_ptr: ~int32, product_ptr: ~td.float32):
        self.attrs.warps, self.attrs.blocks = 4, 1
        cells, seen = [self.global_view(pointer, dtype=int32, shape=[20]) for pointer in (cells_ptr, seen_ptr)]
        before = self.atomic.global_add(cells, self.register_tensor(dtype=int32, shape=[20], init=lambda i: i))
        with self.single_warp(3):
            seen[:] = before
        a, b = [self.register_tensor(dtype=td.float16, shape=[16, n], init=1) for n in (16, 8)]
        product = self.global_view(product_ptr, dtype=td.float32, shape=[16, 8])
        self.atomic.global_add(product, self.dot(a, b, acc_dtype=td.float32))


def test_threads_that_inference_leaves_idle_add_nothing():
    cells, seen = launcher.to_device(np.full(20, 7, np.int32)), launcher.zeros(20, "int32")
    product = launcher.zeros((16, 8), "float32")
    Surplus()(cells, seen, product)
    np.testing.assert_array_equal([cells.numpy(), seen.numpy()], [7 + np.arange(20), [7] * 20])
    np.testing.assert_array_equal(product.numpy(), 16)


@pytest.mark.parametrize(("size", "layout"), [(1, None), (32, None), (48, None), (8, "reduce(spatial(8, 4), [1])")])
@pytest.mark.parametrize("space", ["global", "shared"])
def test_each_element_applies_once_and_every_copy_gets_its_ticket(script, run, space, size, layout):
    body = f"""
        out, box = self.global_view(p, dtype=int32, shape=[2, 64]), self.shared_tensor(dtype=int32, shape=[4])
        box[:] = 0
        self.sync()
        places = self.register_tensor(int32, [{size}], lambda at: at % 4, layout={layout})
        counts = out[0] if {space == "global"} else box
        tickets = self.atomic.{space}_scatter_add(counts, dim=0, indices=places, values=1)
        with self.single_warp(3):
            out[1, :{size}] = tickets
    """
    out = np.zeros((2, 64), np.int32)
    run(script("p: ~int32", body, warps=4), out)
    for place in range(4):
        assert sorted(out[1, place:size:4]) == list(range(len(range(place, size, 4))))
        assert out[0, place] == len(range(place, size, 4)) * (space == "global")
