import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.core import ArgumentError
from warpyard.tile_dsl import float16, float32, int32, uint32, void_p
from warpyard.tile_dsl.layout import shared_panels


def random_tensor(shape, dtype):
    return td.empty(shape, dtype).fill_from(np.random.default_rng(0).integers(1, 8, shape))


class Window(td.Script):
    """TMA loads a tile, which leaves both through registers, to show where it landed, and by TMA."""

    def __init__(self, dtype, tile, panel=None):
        super().__init__()
        self.dtype, self.tile, self.panel = dtype, tile, panel

    def __call__(self, rows: int32, columns: int32, row: int32, column: int32, src: void_p, seen: void_p, dst: void_p):
        self.attrs.warps = 2
        self.attrs.blocks = 1
        source = self.global_view(src, dtype=self.dtype, shape=[2, rows, columns])
        ring = self.shared_tensor(dtype=self.dtype, shape=[2, *self.tile])
        stage = ring[self.gridDim.x]
        if self.panel is not None:
            self.annotate_layout(stage, shared_panels(self.tile, self.dtype.nbytes, self.panel))
        barrier = self.mbarrier.alloc(1)
        with self.single_warp(1):
            with self.single_thread():
                self.mbarrier.arrive_and_expect_tx(barrier, stage.nbytes)
            self.tma.global_to_shared(
                src=source,
                dst=stage,
                offsets=[1, row, column],
                dims=[1, 2],
                mbarrier=barrier,
                cache_policy="evict_first",
            )
        self.mbarrier.wait(barrier, self.mbarrier.consumer_initial_phase)
        self.store_global(
            self.global_view(seen, dtype=self.dtype, shape=self.tile), self.load_shared(stage), offsets=[0, 0]
        )
        with self.single_thread():
            result = self.global_view(dst, dtype=self.dtype, shape=[rows, columns])
            self.tma.shared_to_global(stage, result, offsets=[row, column])
            self.tma.commit_group()
            self.tma.wait_group(0)


@pytest.mark.parametrize(
    ("dtype", "tile", "panel"),
    [
        *((float16, (16, 128), panel) for panel in (None, 16, 32, 64, 128)),
        (float16, (512, 16), None),
        (float32, (3, 320), None),
        (float32, (1, 4), None),
        (td.int8, (8, 128), 128),
        (td.uint4b, (8, 64), None),
        (td.float64, (8, 16), 128),
    ],
    ids=str,
)
def test_a_tile_that_overhangs_is_zero_filled_and_clipped(dtype, tile, panel):
    rows, columns, row, column = 14, 128, 5, 32
    source, seen, result = (
        random_tensor((2, rows, columns), dtype),
        td.ones(tile, dtype),
        td.zeros((rows, columns), dtype),
    )
    Window(dtype, tile, panel)(rows, columns, row, column, source.storage, seen.storage, result.storage)
    inside = np.s_[row : row + tile[0], column : column + tile[1]]
    np.testing.assert_array_equal(seen.numpy(), np.pad(source.numpy()[1], (0, 512))[inside])
    expected = np.zeros((rows, columns))
    expected[inside] = source.numpy()[1][inside]
    np.testing.assert_array_equal(result.numpy(), expected)


def test_rows_that_the_hardware_cannot_address_are_refused():
    arrays = [td.zeros((2, 14, 100), float16).storage for _ in range(3)]
    with pytest.raises(ArgumentError, match="multiple of 16 bytes"):
        Window(float16, (16, 64))(14, 100, 0, 0, *arrays)


class Bulk(td.Script):
    def __call__(self, width: int, src: ~float32, dst: ~float32):
        self.attrs.warps = 1
        self.attrs.blocks = 1
        source = self.global_view(src, dtype=float32, shape=[8, width])
        shared = self.shared_tensor(dtype=float32, shape=[4, 16])
        (barrier,) = self.mbarrier.alloc([1]).tolist()
        self.dependent.wait()
        self.tma.prefetch(source, [4, 0], 64)
        with self.single_thread():
            self.mbarrier.arrive_and_expect_tx(barrier, shared.nbytes)
        self.tma.bulk_to_shared(src=source, dst=shared, offsets=[4, 0], mbarrier=barrier)
        self.mbarrier.wait(barrier, 0)
        self.dependent.launch()
        self.store_shared(shared, self.load_shared(shared) + 1)
        self.fence.proxy_async()
        self.sync()
        self.tma.bulk_to_global(shared, self.global_view(dst, dtype=float32, shape=[8, width]), offsets=[0, 0])
        self.tma.commit_group()
        self.tma.wait_group(0)


@pytest.mark.parametrize("width", [16, 24])
def test_bulk_copies_of_one_run_or_several(width):
    values = np.arange(8 * width, dtype=np.float32).reshape(8, width)
    first, second = launcher.to_device(values), launcher.zeros(values.shape, "float32")
    Bulk()(width, first, second)
    np.testing.assert_array_equal(second.numpy()[:4, :16], values[4:, :16] + 1)
    assert not second.numpy()[4:].any() and not second.numpy()[:, 16:].any()
    assert Bulk().variant(width, first, second).launch.flags == ("dependent",)


class BulkSum(td.Script):
    def __call__(self, src: ~float32, dst: ~float32):
        self.attrs.warps, self.attrs.blocks = 1, 3
        rows, shared = self.global_view(src, dtype=float32, shape=[3, 32]), self.shared_tensor(float32, [32])
        self.prefetch_global(rows, [self.blockIdx.x, self.group_index(1)])
        self.store_shared(shared, self.load_global(rows[self.blockIdx.x], offsets=[0], shape=[32]))
        self.fence.proxy_async()
        self.sync()
        self.tma.bulk_to_global(shared, self.global_view(dst, dtype=float32, shape=[32]), [0], accumulate=True)
        self.tma.commit_group()
        self.tma.wait_group(0)


def test_bulk_copies_of_several_blocks_accumulate():
    values = np.arange(128, dtype=np.float32).reshape(4, 32)
    arrays = launcher.to_device(values[:3]), launcher.to_device(values[3])
    BulkSum()(*arrays)
    np.testing.assert_array_equal(arrays[1].numpy(), values.sum(0))
    assert "prefetch.global.L2" in BulkSum().variant(*arrays).ptx


class Multicast(td.Script):
    """Each block of a pair loads half of every tile for both, and frees a stage in both."""

    def __call__(self, steps: int32, src: ~float32, sums: ~float32, places: ~int32):
        self.attrs.warps = 3
        self.attrs.blocks = [2, 2]
        self.attrs.cluster_blocks = [1, 2]
        rank, pair = self.cluster.blockRank, self.blockIdx.x
        source = self.global_view(src, dtype=float32, shape=[2, steps * 8, 32])
        stages = self.shared_tensor(dtype=float32, shape=[2, 2, 4, 32])
        ring = td.Pipeline(2, producer_arrive_count=2, consumer_arrive_count=4)
        self.cluster.sync()
        with self.single_warp(2):
            for step in range(steps):
                ring.producer_acquire()
                filled, half = ring.producer_release_barrier(), stages[ring.producer_stage, rank]
                self.mbarrier.arrive_and_expect_tx_multicast(filled, half.nbytes, multicast_mask=0b11)
                self.tma.global_to_shared(
                    src=source,
                    dst=half,
                    offsets=[pair, step * 8 + rank * 4, 0],
                    dims=[1, 2],
                    mbarrier=filled,
                    multicast_mask=3,
                )
                ring.producer_advance()
        with self.warp_group(0, 2):
            total = self.register_tensor(dtype=float32, shape=[2, 4, 32], init=0)
            for _ in range(steps):
                ring.consumer_acquire()
                total += self.load_shared(stages[ring.consumer_stage])
                self.mbarrier.arrive(
                    ring.consumer_release_barrier(), scope="cluster", per_warp=True, multicast_mask=0b11
                )
                ring.consumer_advance()
            result = self.global_view(sums, dtype=float32, shape=[2, 2, 2, 4, 32])
            self.store_global(result, total, offsets=[pair, rank, 0, 0, 0], dims=[2, 3, 4])
        self.cluster.sync()
        where = self.global_view(places, dtype=int32, shape=[2, 2])
        where[pair, self.blockIdx.y] = self.cluster.blockIdx.y * 10 + self.cluster.clusterDim.y


def test_a_pipeline_shared_by_a_cluster():
    values = np.random.default_rng(0).integers(0, 99, (2, 5, 8, 32)).astype(np.float32)
    sums, places = launcher.zeros((2, 2, 8, 32), "float32"), launcher.zeros((2, 2), "int32")
    Multicast()(5, launcher.to_device(values), sums, places)
    np.testing.assert_array_equal(sums.numpy(), values.sum(1)[:, None].repeat(2, 1))
    assert places.numpy().tolist() == [[2, 12], [2, 12]]


class Relay(td.Script):
    """Each block waits for the one before it, and adds a digit to a number in global memory."""

    def __call__(self, number: ~int32):
        self.attrs.warps = 1
        self.attrs.blocks = 4
        self.attrs.cluster_blocks = 4
        rank, cell = self.cluster.blockRank, self.global_view(number, dtype=int32, shape=[1])
        barriers = self.mbarrier.alloc([1, 1])
        self.cluster.sync()
        with self.single_thread():
            if rank > 0:
                self.mbarrier.wait(barriers[rank % 2], 0, scope="cluster")
            cell[0] = cell[0].item() * 10 + rank + 1
            if rank == 0:
                self.mbarrier.arrive(self.cluster.map_shared_addr(barriers, 1)[1], scope="cluster")
            if rank == 1:
                self.mbarrier.arrive_and_expect_tx_remote(barriers[0], 0, target_rank=2)
            if rank == 2:
                self.mbarrier.arrive(barriers[1], scope="cluster", rank=3)
        self.cluster.sync()


def test_the_three_ways_to_arrive_in_another_block():
    number = launcher.zeros(1, "int32")
    Relay()(number)
    assert number.numpy().tolist() == [1234]


class Handover(td.Script):
    def __call__(self, lanes: int32, result: ~int32):
        self.attrs.warps = 2
        self.attrs.blocks = 1
        cell = self.shared_tensor(dtype=int32, shape=[32])
        twice = 2 * lanes
        full, empty = self.mbarrier.alloc([twice, 32]).tolist()
        with self.single_warp(0):
            phase = self.register_tensor(dtype=uint32, shape=[1], init=self.mbarrier.producer_initial_phase)
            for turn in range(3):
                self.mbarrier.wait(empty, phase[0])
                self.store_shared(cell, self.register_tensor(dtype=int32, shape=[32], init=lambda i: i) * turn)
                self.mbarrier.arrive(full, count=2)
                phase[0] ^= 1
        with self.single_warp(1):
            for turn in range(3):
                self.mbarrier.wait(full, turn % 2)
                view = self.global_view(result, dtype=int32, shape=[3, 32])
                self.store_global(view, self.load_shared(cell), offsets=[turn, 0], dims=[1])
                self.mbarrier.arrive(empty)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_barriers_hand_data_from_warp_to_warp(target):
    result = launcher.zeros((3, 32), "int32")
    Handover().using(target=target)(32, result)
    np.testing.assert_array_equal(result.numpy(), np.outer(range(3), range(32)))


class Permuted(td.Script):
    """A slice of a shared tensor, filled from any three axes of a strided global one, in any order."""

    def __init__(self, dtype, tile, dims, strides):
        super().__init__()
        self.dtype, self.tile, self.dims, self.strides = dtype, tile, dims, strides

    def __call__(self, part: int32, src: void_p, dst: void_p):
        self.attrs.warps = 1
        self.attrs.blocks = 1
        source = self.global_view(src, dtype=self.dtype, shape=[16] * 4, strides=self.strides)
        rows = self.tile[0]
        shared = self.shared_tensor(dtype=self.dtype, shape=[2 * rows, *self.tile[1:]])[
            part * rows : part * rows + rows
        ]
        barrier = self.mbarrier.alloc(1)
        with self.single_thread():
            self.mbarrier.arrive_and_expect_tx(barrier, shared.nbytes)
        self.tma.global_to_shared(src=source, dst=shared, offsets=[8] * 4, dims=self.dims, mbarrier=barrier)
        self.mbarrier.wait(barrier, 0)
        self.store_global(
            self.global_view(dst, dtype=self.dtype, shape=self.tile), self.load_shared(shared), offsets=[0] * 3
        )


@settings(max_examples=12)
@given(
    st.sampled_from([float16, float32]),
    st.lists(st.sampled_from([8, 16]), min_size=3, max_size=3),
    st.permutations(range(4)),
    st.permutations(range(1, 4)),
    st.integers(0, 2),
)
def test_any_order_of_axes(dtype, tile, axes, others, inner):
    order = [*others[:inner], 0, *others[inner:]]  # Which of the tile's axes is contiguous, and the pitch of the rest.
    strides = [16 ** order[axes.index(axis)] for axis in range(4)]
    source, result = random_tensor([16**4], dtype), td.zeros(tile, dtype)
    Permuted(dtype, tile, axes[:3], strides)(1, source.storage, result.storage)
    values = np.lib.stride_tricks.as_strided(source.numpy(), [16] * 4, [4 * stride for stride in strides])
    expected = np.pad(values.transpose(axes)[8:, 8:, 8:, 8], (0, 8))[: tile[0], : tile[1], : tile[2]]
    np.testing.assert_array_equal(result.numpy(), expected)


class Reverse(td.Script):
    def __call__(self, count: int, src: ~int32, dst: ~int32):
        self.attrs.warps = 4
        self.attrs.blocks = count // 128
        self.dependent.launch()
        self.dependent.wait()
        source, result = [self.global_view(pointer, dtype=int32, shape=[count // 128, 128]) for pointer in (src, dst)]
        row = self.load_global(source[self.gridDim.x - 1 - self.blockIdx.x], offsets=[0], shape=[128])
        result[self.blockIdx.x] = row + 1


def test_each_dependent_launch_sees_all_of_the_one_before():
    values = np.arange(1 << 15, dtype=np.int32)
    first, second = launcher.to_device(values), launcher.zeros(values.shape, "int32")
    for _ in range(20):
        Reverse()(values.size, first, second)
        Reverse()(values.size, second, first)
    np.testing.assert_array_equal(first.numpy(), values + 40)
