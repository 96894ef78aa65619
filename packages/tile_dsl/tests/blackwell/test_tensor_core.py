"""`tcgen05.mma` against NumPy. The scripts leave out the waits and fences that the compiler is to add."""

import numpy as np
import pytest

from warpyard import tile_dsl as td
from warpyard.core import CompileError, DeviceError
from warpyard.tile_dsl import bfloat16, float8_e4m3, float8_e5m2, float16, float32, int8, int32, tfloat32, uint8, void_p
from warpyard.tile_dsl.layout import Tcgen05SwizzleMode, generate_canonical_layout

pytestmark = pytest.mark.blackwell
NONE, B32, B64, B128 = Tcgen05SwizzleMode


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


class Twice(td.Script):
    """2 a b, as one product that overwrites and one that adds. `forms` has each operand's contiguous axis."""

    def __init__(self, n, k, types=(float16, float16, float32), forms=("K", "K"), swizzle=None, pair=1):
        super().__init__()
        self.n, self.k, self.types, self.forms, self.swizzle, self.pair = n, k, types, forms, swizzle, pair

    def operand(self, pointer, side, rows):
        dtype, form = self.types[side], self.forms[side]
        view = self.global_view(pointer, dtype=dtype, shape=[rows * self.pair, self.k])
        tile = self.load_global(view, offsets=[rows * self.blockIdx.x, 0], shape=[rows, self.k])
        if form == "stored":
            held = self.tcgen05.alloc(dtype, tile.shape, self.pair)
            self.tcgen05.store(held, tile)
            return held
        shared = self.shared_tensor(dtype=dtype, shape=tile.shape if form != "MN" else tile.shape[::-1])
        shared = shared.transpose() if form == "MN" else shared
        if self.swizzle is not None:
            layout = generate_canonical_layout(tile.shape, dtype, form, self.swizzle)
            self.annotate_layout(shared, layout.as_shared_layout())
        self.store_shared(shared, tile)
        return shared

    def __call__(self, a_ptr: void_p, b_ptr: void_p, d_ptr: void_p):
        self.attrs.warps = 4
        self.attrs.blocks = self.attrs.cluster_blocks = self.pair
        stages = self.tcgen05.alloc(self.types[2], [128, 2, self.n], self.pair)
        a, b = self.operand(a_ptr, 0, 128), self.operand(b_ptr, 1, self.n // self.pair)
        held = self.tcgen05.alloc(a.dtype, a.shape, self.pair) if self.forms[0] == "copied" else a
        done = self.mbarrier.alloc([1])
        self.cluster.sync()
        if self.blockIdx.x == 0:
            with self.single_warp(1):
                if held is not a:
                    self.tcgen05.copy(a, held)
                for turn in range(2):
                    self.tcgen05.mma(held, b.transpose(), stages[:, 1, :], turn > 0, self.pair)
                self.tcgen05.commit(done[0], self.pair, 3 if self.pair == 2 else None)
        self.mbarrier.wait(done[0], 0)
        d = self.global_view(d_ptr, dtype=self.types[2], shape=[128 * self.pair, self.n])
        width = self.n if self.n <= 64 else 16
        for at in range(0, self.n, width):
            self.store_global(d, self.tcgen05.load(stages[:, 1, at : at + width]), offsets=[128 * self.blockIdx.x, at])
        if self.forms[0] in ("stored", "copied"):
            self.tcgen05.dealloc(held)
        self.tcgen05.dealloc(stages)


def check(n, k, types=(float16, float16, float32), pair=1, **options):
    random = np.random.default_rng(n + k)
    a, b = (
        random.integers(-3 if dtype.signedness() else 0, 4, (rows, k))
        for dtype, rows in zip(types, (128 * pair, n), strict=False)
    )
    arrays = [td.empty(each.shape, dtype).fill_from(each) for each, dtype in zip((a, b), types, strict=False)]
    d = td.zeros((128 * pair, n), types[2])
    kernel, stored = Twice(n, k, types, pair=pair, **options), [each.storage for each in (*arrays, d)]
    kernel(*stored)
    np.testing.assert_array_equal(d.numpy(), 2 * a @ b.T)
    assert not kernel.variant(*stored).resources.spill_stores


@pytest.mark.parametrize(
    ("n", "k", "pair"),
    [(24, 16, 1), (48, 64, 2), full(8, 32, 1), full(128, 128, 1), full(256, 48, 1), full(16, 16, 2), full(256, 32, 2)],
)
def test_shapes(n, k, pair):
    check(n, k, pair=pair)


@pytest.mark.parametrize(
    "types",
    [
        (float16, float16, float16),
        (float8_e4m3, float8_e5m2, float32),
        (int8, uint8, int32),
        (tfloat32, tfloat32, float32),
        full((bfloat16, bfloat16, float32)),
        full((float8_e5m2, float8_e4m3, float16)),
    ],
    ids=str,
)
def test_types(aim, types):
    if types[2] == int32:
        aim("sm_100a")
    check(32, 64, types)


@pytest.mark.parametrize(
    ("forms", "swizzle", "dtype"),
    [
        (("MN", "MN"), B128, float16),
        (("MN", "K"), NONE, float16),
        (("K", "MN"), B32, float8_e4m3),
        *(full(("K", "K"), mode, dtype) for mode in Tcgen05SwizzleMode for dtype in (float16, float8_e4m3)),
        *(full(("MN", "MN"), mode, dtype) for mode in Tcgen05SwizzleMode for dtype in (bfloat16, float8_e4m3)),
    ],
    ids=str,
)
def test_layouts(forms, swizzle, dtype):
    check(128, 128 // dtype.nbytes, (dtype, dtype, float32), forms=forms, swizzle=swizzle)


@pytest.mark.parametrize(
    ("form", "dtype", "pair"),
    [("stored", float16, 1), ("copied", float16, 2), full("copied", float8_e4m3, 1), full("stored", tfloat32, 2)],
    ids=str,
)
def test_a_in_tensor_memory(form, dtype, pair):
    check(32, 64, (dtype, dtype, float32), pair, forms=(form, "K"))


def test_sm_103a_has_products_of_floats_alone(aim):
    aim("sm_103a")
    check(16, 16)
    with pytest.raises(CompileError, match="cannot multiply int8 by int8 into int32 on sm_103a"):
        check(32, 32, (int8, int8, int32))


def test_a_kernel_waits_for_the_loads_that_its_script_leaves_in_flight(script, run, rng, monkeypatch):
    """Each turn starts the loads of the next, even the last. If those cannot finish, the kernel cannot either."""
    body = """\
        a = self.global_view(a_ptr, dtype=float16, shape=[128, k])
        staged = self.shared_tensor(dtype=float16, shape=[2, 128, 32])
        total = self.tcgen05.alloc(float32, [128, 16])
        filled, done = self.mbarrier.alloc([1, 1]), self.mbarrier.alloc([1])
        with self.single_warp():
            for step in range(-1, k // 32):
                ahead = (step + 1) % 2
                with self.single_thread():
                    self.mbarrier.arrive_and_expect_tx(filled[ahead], 128 * 64 + missing * (32 * step + 32 == k))
                self.tma.global_to_shared(src=a, dst=staged[ahead], offsets=[0, 32 * step + 32], mbarrier=filled[ahead])
                if step >= 0:
                    self.mbarrier.wait(filled[step % 2], step // 2, sem="relaxed")
                    self.tcgen05.mma(staged[step % 2], staged[step % 2, :16].T, total, step > 0)
                    self.tcgen05.commit(done[0])
                    self.mbarrier.wait(done[0], step, sem="relaxed")
        self.sync()
        d = self.global_view(d_ptr, dtype=float32, shape=[128, 16])
        self.store_global(d, self.tcgen05.load(total), offsets=[0, 0])
        self.tcgen05.dealloc(total)
    """
    kernel = script("k: int32, missing: int32, a_ptr: ~float16, d_ptr: ~float32", body, warps=4)
    for k in (32, 64, 96):
        a, d = rng.integers(-3, 4, (128, k)).astype(np.float16), np.zeros((128, 16), np.float32)
        run(kernel, k, 0, a, d)
        np.testing.assert_array_equal(d, a.astype(np.float32) @ a[:16].T)
    monkeypatch.setenv("WARPYARD_DEVICE", "emulator")
    with pytest.raises(DeviceError, match="deadlock"):
        kernel(96, 16, a, d)


def test_a_pair_loads_onto_the_barrier_of_its_even_block(script, run, rng):
    body = """\
        self.attrs.cluster_blocks = 2
        a = self.global_view(a_ptr, dtype=float16, shape=[256, 32])
        left, right = (self.shared_tensor(dtype=float16, shape=[rows, 32]) for rows in (128, 16))
        filled, done = self.mbarrier.alloc([1, 1])
        total, rank = self.tcgen05.alloc(float32, [128, 32], cta_group=2), self.cluster.blockRank
        with self.single_warp():
            barrier = filled
            if rank == 0:
                with self.single_thread():
                    self.mbarrier.arrive_and_expect_tx(barrier, 2 * (left.nbytes + right.nbytes))
            else:
                barrier = self.cluster.map_shared_addr(barrier, target_rank=0)
            for part in (left, right):
                place = [rank * part.shape[0], 0]
                self.tma.global_to_shared(
                    src=a, dst=part, offsets=place, mbarrier=barrier, cta_group=2, cache_policy="evict_last"
                )
            if rank == 0:
                self.mbarrier.wait(filled, 0)
                self.tcgen05.mma(left, right.T, total, False, cta_group=2)
                self.tcgen05.commit(done, cta_group=2, multicast_mask=3)
        self.mbarrier.wait(done, 0)
        d = self.global_view(d_ptr, dtype=float32, shape=[256, 32])
        self.store_global(d, self.tcgen05.load(total), offsets=[128 * rank, 0])
        self.tcgen05.dealloc(total)
    """
    a, d = rng.integers(-3, 4, (256, 32)).astype(np.float16), np.zeros((256, 32), np.float32)
    run(script("a_ptr: ~float16, d_ptr: ~float32", body, warps=4, blocks="2"), a, d)
    np.testing.assert_array_equal(d, a.astype(np.float32) @ a[:32].T)


@pytest.mark.parametrize("through_shared", [False, full(True)])
def test_a_result_of_more_registers_than_a_thread_has_is_loaded_whole_without_spills(script, run, rng, through_shared):
    body = """\
        a = self.global_view(a_ptr, dtype=float16, shape=[256, k])
        d = self.global_view(d_ptr, dtype=float16, shape=[m, 256])
        staged, outlet = (self.shared_tensor(dtype=float16, shape=shape) for shape in ([256, 16], [128, 256]))
        total, done = self.tcgen05.alloc(dtype=float32, shape=[128, 256]), self.mbarrier.alloc(counts=[1])
        phase: uint32 = 0
        for at in range(0, k, 16):
            self.copy_async(src=a, dst=staged, offsets=[0, at])
            self.copy_async_wait_all()
            self.sync()
            with self.single_warp():
                self.tcgen05.mma(staged[:128], staged.transpose(), total, enable_input_d=at != 0)
                self.tcgen05.commit(mbarrier=done[0])
                self.mbarrier.wait(done[0], phase=phase)
            self.sync()
            phase ^= 1
        result = self.tcgen05.load(total)
        if through_shared:
            self.tcgen05.wait_load()
            self.store_shared(outlet, result.to(float16))
            self.sync()
            self.tma.shared_to_global(outlet, d, offsets=[0, 0])
            self.tma.commit_group()
            self.tma.wait_group(0)
        else:
            self.store_global(d, result.to(float16), offsets=[0, 0])
        self.tcgen05.dealloc(total)
    """
    a, d = rng.integers(-3, 4, (256, 48)).astype(np.float16), np.zeros((100, 256), np.float16)
    kernel = script("m: int32, k: int32, a_ptr: ~float16, d_ptr: ~float16", body, 4, through_shared=through_shared)
    run(kernel, 100, 48, a, d)
    np.testing.assert_array_equal(d, a[:100].astype(np.float32) @ a.T)
