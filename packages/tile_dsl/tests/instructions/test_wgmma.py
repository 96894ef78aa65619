import numpy as np
import pytest

from warpyard import launcher
from warpyard import tile_dsl as td
from warpyard.core import CompileError
from warpyard.tile_dsl import float16, float32, int32, void_p
from warpyard.tile_dsl.layout import shared_panels, shared_row_major, spatial


def small_integers(shape, dtype, seed):
    """Every type holds these, and their products add up exactly."""
    values = np.random.default_rng(seed).integers(-3 if dtype.signedness() else 0, 4, shape)
    return values, td.empty(shape, dtype).fill_from(values)


class Product(td.Script):
    """`a_form` and `b_form` say which axis is contiguous in shared memory, or that A is in registers."""

    def __init__(self, m, n, k, dtype=float16, acc=float32, a_form="k", b_form="k", groups=1, panel=None, b_type=None):
        super().__init__()
        self.m, self.n, self.k, self.dtype, self.acc, self.b_type = m, n, k, dtype, acc, b_type or dtype
        self.a_form, self.b_form, self.groups, self.panel = a_form, b_form, groups, panel

    def staged(self, tile, form):
        stored = tile if form == "k" else tile.transpose()
        shared = self.shared_tensor(dtype=tile.dtype, shape=stored.shape)
        if self.panel is not None:
            self.annotate_layout(shared, shared_panels(shared.shape, tile.dtype.nbytes, self.panel))
        self.store_shared(shared, stored)
        return shared if form == "k" else shared.transpose()

    def __call__(self, a_ptr: void_p, b_ptr: void_p, d_ptr: void_p):
        self.attrs.warps = 4 * self.groups
        self.attrs.blocks = 1
        a_view = self.global_view(a_ptr, dtype=self.dtype, shape=[self.m, self.k])
        b_view = self.global_view(b_ptr, dtype=self.b_type, shape=[self.n, self.k])
        a_tile = self.load_global(a_view, offsets=[0, 0], shape=[self.m, self.k])
        a = a_tile if self.a_form == "registers" else self.staged(a_tile, self.a_form)
        b = self.staged(self.load_global(b_view, offsets=[0, 0], shape=[self.n, self.k]), self.b_form)
        d = self.register_tensor(dtype=self.acc, shape=[self.m, self.n], init=1)
        self.fence.proxy_async()
        self.sync()
        self.wgmma.fence()
        self.wgmma.mma(a, b.transpose(), d)
        self.wgmma.commit_group()
        self.wgmma.wait_group(0)
        self.store_global(self.global_view(d_ptr, dtype=self.acc, shape=[self.m, self.n]), d, offsets=[0, 0])


CASES = [
    *(dict(m=64, n=n, k=32) for n in (8, 24, 256, 272)),
    *(dict(m=64, n=64, k=64, panel=panel, a_form=form, b_form=form) for panel in (16, 32, 64, 128) for form in "km"),
    dict(m=128, n=128, k=128, a_form="m", b_form="m", dtype=td.bfloat16),
    dict(m=128, n=40, k=48, a_form="registers", b_form="m"),
    dict(m=256, n=16, k=32, groups=2),
    dict(m=128, n=16, k=32, groups=2, a_form="m"),
    dict(m=256, n=16, k=32, groups=2, a_form="registers"),
    dict(m=64, n=32, k=32, acc=float16),
    dict(m=64, n=16, k=32, dtype=td.tfloat32),
    dict(m=64, n=16, k=16, dtype=td.tfloat32, a_form="registers"),
    dict(m=64, n=16, k=128, dtype=td.float8_e4m3, b_type=td.float8_e5m2),
    dict(m=64, n=40, k=64, dtype=td.int8, acc=int32, a_form="registers"),
    dict(m=64, n=48, k=32, dtype=td.uint8, acc=int32),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case.values())))
def test_products_are_exact(case):
    m, n, k, dtype = case["m"], case["n"], case["k"], case.get("dtype", float16)
    (a, a_held), (b, b_held) = small_integers((m, k), dtype, 0), small_integers((n, k), case.get("b_type", dtype), 1)
    d = td.zeros((m, n), case.get("acc", float32))
    Product(**case)(a_held.storage, b_held.storage, d.storage)
    np.testing.assert_array_equal(d.numpy(), a @ b.T + 1)


class Sliced(td.Script):
    """A run-time slice of K at a time, the first overwriting the accumulator, with one batch always in flight."""

    def __init__(self, k_contiguous):
        super().__init__()
        self.k_contiguous = k_contiguous

    def __call__(self, steps: int32, a_ptr: ~float16, b_ptr: ~float16, d_ptr: ~float32):
        self.attrs.warps = 12
        self.attrs.blocks = 1
        a = self.shared_tensor(dtype=float16, shape=[128, 128])
        stored = self.shared_tensor(dtype=float16, shape=[64, 128] if self.k_contiguous else [128, 64])
        b = stored.transpose() if self.k_contiguous else stored
        for shared, pointer in [(a, a_ptr), (b, b_ptr)]:
            view = self.global_view(pointer, dtype=float16, shape=shared.shape)
            with self.thread_group(0, 256):
                self.store_shared(shared, self.load_global(view, offsets=[0, 0], shape=shared.shape))
        self.fence.proxy_async()
        self.sync()
        with self.thread_group(0, 128):
            self.register_budget(40)
        with self.thread_group(128, 256):
            self.register_budget(232)
            d = self.register_tensor(dtype=float32, shape=[128, 32], init=99.0)
            for step in range(steps):
                self.wgmma.fence()
                self.wgmma.mma(
                    a[:, 16 * step : 16 * step + 16], b[16 * step : 16 * step + 16, 32:], d, accumulate=step > 0
                )
                self.wgmma.commit_group()
                self.wgmma.wait_group(1)
            self.wgmma.wait_group(0)
            self.store_global(self.global_view(d_ptr, dtype=float32, shape=[128, 32]), d, offsets=[0, 0])


@pytest.mark.parametrize("k_contiguous", [True, False])
def test_slices_overwriting_and_register_budgets(k_contiguous):
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype(np.float16) for shape in [(128, 128), (128, 64)])
    arguments = 7, launcher.to_device(a), launcher.to_device(b), launcher.zeros((128, 32), "float32")
    Sliced(k_contiguous)(*arguments)
    np.testing.assert_array_equal(arguments[-1].numpy(), a[:, :112] @ b[:112, 32:])
    ptx = Sliced(k_contiguous).variant(*arguments).ptx
    assert "setmaxnreg.dec.sync.aligned.u32 40" in ptx and "setmaxnreg.inc.sync.aligned.u32 232" in ptx
    (program,) = Sliced(k_contiguous).compile(*arguments).compiled_programs
    assert not [note for note in program.notes if "Performance Loss" in note]


class Misuse(td.Script):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def __call__(self):
        self.attrs.warps = 12
        self.attrs.blocks = 1
        a = self.shared_tensor(dtype=float32 if self.fault == "type" else float16, shape=[64, 64])
        with self.thread_group(32 if self.fault == "group" else 0, 128):
            d = self.register_tensor(dtype=float32, shape=[64, 64], init=0)
            if self.fault == "shared layout":
                self.annotate_layout(a, shared_row_major(64, 64))
            if self.fault == "register layout":
                self.annotate_layout(d, spatial(64, 2).local(1, 32))
            if self.fault == "budget":
                self.register_budget(240)
            if self.fault == "blackwell":
                self.tcgen05.alloc(float32, [128, 64])
            self.wgmma.mma(a, a.transpose(), d)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("type", "cannot multiply float32"),
        ("group", "whole warp groups"),
        ("shared layout", "use shared_row_major_swizzle"),
        ("register layout", "wgmma_accumulator_layout"),
        ("budget", "wait for ever"),
        ("blackwell", "tcgen05.alloc needs sm_100a or sm_103a, but the target is sm_90a"),
    ],
)
def test_misuse_is_refused_at_its_line(fault, message):
    with pytest.raises(CompileError, match=f"(?s){message}.*test_wgmma.py"):
        Misuse(fault)()


def test_an_older_target_is_named():
    with pytest.raises(CompileError, match="needs sm_90a, but the target is sm_80"):
        Misuse(None).using(target="sm_80").build()


class Chained(td.Script):
    """Two warp groups with accumulators of their own; each feeds one product's result to the next, in registers."""

    def __call__(self, steps: int32, x_ptr: ~float16, y_ptr: ~float32):
        self.attrs.warps = 9
        self.attrs.blocks = 1
        x = self.shared_tensor(dtype=float16, shape=[3, 64, 64])
        barrier = self.mbarrier.alloc([1])
        with self.single_warp(8):
            with self.single_thread():
                self.mbarrier.arrive_and_expect_tx(barrier[0], x.nbytes)
            source = self.global_view(x_ptr, dtype=float16, shape=[192, 64])
            self.tma.global_to_shared(
                src=source, dst=self.reshape_shared(x, [192, 64]), offsets=[0, 0], mbarrier=barrier
            )
        for part in (0, 1):
            total = self.register_tensor(dtype=float32, shape=[64, 64], init=0.0)
            with self.thread_group(128 * part, 128):
                self.mbarrier.wait(barrier, 0)
                for _ in range(steps):
                    scores = self.register_tensor(dtype=float32, shape=[64, 64])
                    self.wgmma.fence()
                    self.wgmma.mma(x[part], x[2].transpose(), scores, accumulate=False)
                    self.wgmma.commit_group()
                    self.wgmma.wait_group(0)
                    centred = (scores - self.max(scores, dim=1, keepdim=True)).to(float16)
                    total *= 0.5
                    self.wgmma.fence()
                    self.wgmma.mma(centred, x[2], total)
                    self.wgmma.commit_group()
                self.wgmma.wait_group(0)
                self.global_view(y_ptr, dtype=float32, shape=[2, 64, 64])[part] = total


def test_one_product_feeds_the_next():
    x = np.random.default_rng(0).integers(-3, 4, (3, 64, 64))
    arguments = 2, launcher.to_device(x.astype(np.float16)), launcher.zeros((2, 64, 64), "float32")
    Chained()(*arguments)
    scores = x[:2] @ x[2].T
    np.testing.assert_array_equal(arguments[-1].numpy(), 1.5 * (scores - scores.max(2, keepdims=True)) @ x[2])
    (note,) = Chained().variant(*arguments).notes  # So nothing was serialised, and no layout converted.
    assert "is awaited before its loop can turn" in note


def test_debug_block_does_not_read_an_accumulator_in_flight():
    class Traced(Product):
        debug_block = (0, 0, 0)

    (a, a_held), (b, b_held) = small_integers((64, 16), float16, 0), small_integers((8, 16), float16, 1)
    d = td.zeros((64, 8), float32)
    Traced(64, 8, 16)(a_held.storage, b_held.storage, d.storage)
    np.testing.assert_array_equal(d.numpy(), a @ b.T + 1)
