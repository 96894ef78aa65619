"""Allocating, viewing, loading and storing tensor memory."""

import numpy as np
import pytest

from warpyard import tile_dsl as td
from warpyard.core import CompileError
from warpyard.tile_dsl.ir.layout.cuda.tcgen05.smem import Tcgen05SwizzleMode, generate_canonical_layout
from warpyard.tile_dsl.layout.tensor_memory import ATOMS, Holding

pytestmark = pytest.mark.blackwell
PARAMETERS = "x_ptr: void_p, y_ptr: void_p"
VIEWS = """\
x = self.global_view(x_ptr, dtype=dtype, shape=shape)
y = self.global_view(y_ptr, dtype=dtype, shape=shape)
"""
MODES = dict(zip((16, 32, 64, 128), Tcgen05SwizzleMode, strict=True))


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.fixture
def moved(script, run, rng):
    """Runs a body on distinct numbers, and gives them, the result and the PTX."""

    def move(body, shape, dtype="int32", warps=4, **names):
        x = rng.permutation(np.prod(shape)).reshape(shape).astype(dtype)
        y = np.zeros_like(x)
        kernel = script(PARAMETERS, VIEWS + body, warps, dtype=getattr(td, dtype), shape=list(shape), **names)
        return x, y, run(kernel, x, y).ptx

    return move


@pytest.mark.parametrize(
    ("name", "thread", "register"),
    [
        ("16x256b", lambda r, c: 4 * (r % 8) + c // 2, lambda r, c: 2 * (r // 8) + c % 2),
        ("16x128b", lambda r, c: 4 * (r % 8) + c, lambda r, c: r // 8),
        ("16x64b", lambda r, c: 4 * (r % 8) + 2 * c + r // 8, lambda r, c: 0),
        ("32x32b", lambda r, c: r, lambda r, c: 0),
    ],
)
def test_each_atom_is_that_of_the_manual(name, thread, register):
    atom = ATOMS[name]
    layout = Holding(atom, 32, atom.cells, 32).layout
    for r, c in np.ndindex(atom.lanes, atom.cells):
        held = np.add(layout.thread_indices(thread(r, c)), layout.slot_indices(register(r, c)))
        assert held.tolist() == [r, c]


@pytest.mark.parametrize(
    ("dtype", "columns", "atom"),
    [("int32", 24, "16x256b"), ("float16", 8, "16x128b"), ("uint8", 24, "16x64b"), full("float32", 3, "32x32b")],
)
def test_a_tile_comes_back_whichever_atom_stored_it(moved, dtype, columns, atom):
    """It is loaded a row to a thread, so a wrong map would not cancel out. Neither wait is written."""
    body = """\
held = self.tcgen05.alloc(dtype, shape)
self.tcgen05.store(held, self.load_global(x, offsets=[0, 0], shape=shape))
back = self.tcgen05.load(held)
self.annotate_layout(back, spatial(128, 1).local(1, shape[1]))
self.store_global(y, back, offsets=[0, 0])
self.tcgen05.dealloc(held)
"""
    x, y, ptx = moved(body, (128, columns), dtype)
    np.testing.assert_array_equal(y, x)
    assert f"st.sync.aligned.{atom}" in ptx and "ld.sync.aligned.32x32b" in ptx


def test_lanes_stages_and_warp_groups(moved):
    """Half the lanes each are stored to a stage chosen at run time; two warp groups load the whole."""
    body = """\
held = self.tcgen05.alloc(dtype, [128, 3, 16])
stage = self.blockIdx.x + 2
top = self.load_global(x, offsets=[0, 0], shape=[64, 16])
with self.thread_group(0, 64):
    self.tcgen05.store(self.tcgen05.slice(held, offsets=[0, stage, 0], dims=[0, -1], shape=[64, 16]), top)
    self.tcgen05.wait_store()
with self.thread_group(192, 64):
    self.tcgen05.store(held[64:, stage, :], self.load_global(x, offsets=[64, 0], shape=[64, 16]))
self.sync()
self.store_global(y, self.tcgen05.load(held[:, 2, :]), offsets=[0, 0])
self.tcgen05.dealloc(held)
self.tcgen05.relinquish_alloc_permit(1)
"""
    x, y, _ = moved(body, (128, 16), warps=8)
    np.testing.assert_array_equal(y, x)


def test_a_view_has_the_same_bits_and_a_tensor_may_have_few_lanes(moved):
    body = """\
held = self.tcgen05.alloc(dtype, [32, 16])
self.tcgen05.store(held[:, 8:], self.load_global(x, offsets=[0, 0], shape=shape))
halves = self.tcgen05.load(self.tcgen05.view(held[:, 8:], int16, [32, 16]))
self.tcgen05.wait_load()
self.store_global(self.global_view(y_ptr, dtype=int16, shape=[32, 16]), halves, offsets=[0, 0])
self.tcgen05.dealloc(held)
"""
    x, y, ptx = moved(body, (32, 8), warps=1)
    np.testing.assert_array_equal(y, x)
    assert ptx.count("wait::ld") == 1


@pytest.mark.parametrize(
    ("panel", "dtype"), [(16, "int32"), (128, "float16"), full(32, "int32"), full(64, "uint8"), full(None, "float32")]
)
def test_a_copy_after_copy_async_and_sync_alone(moved, panel, dtype):
    body = """\
staged = self.shared_tensor(dtype=dtype, shape=shape, layout=given)
held = self.tcgen05.alloc(dtype, shape)
done = self.mbarrier.alloc([1])
self.copy_async(src=x, dst=staged, offsets=[0, 0])
self.copy_async_wait_all()
self.sync()
with self.single_warp():
    self.tcgen05.copy(src=staged, dst=held)
    self.tcgen05.commit(mbarrier=done[0])
self.mbarrier.wait(done[0], phase=0, sem="relaxed")
self.store_global(y, self.tcgen05.load(held), offsets=[0, 0])
self.tcgen05.dealloc(held)
"""
    layout = panel and generate_canonical_layout((128, 64), getattr(td, dtype), "K", MODES[panel]).as_shared_layout()
    x, y, ptx = moved(body, (128, 64), dtype, given=layout)
    np.testing.assert_array_equal(y, x)
    assert "relaxed" not in ptx and "fence::after_thread_sync" in ptx


@pytest.mark.emulator
def test_printing(moved, capfd):
    body = """\
held = self.tcgen05.alloc(dtype, shape)
with self.single_warp():
    self.tcgen05.store(held, self.load_global(x, offsets=[0, 0], shape=shape))
self.print_tensor("held ", held)
self.tcgen05.dealloc(held)
"""
    x, _, _ = moved(body, (32, 2))
    title, *rows = capfd.readouterr().out.strip().splitlines()
    assert title == "held int32[32, 2]" and [list(map(int, row.split())) for row in rows] == x.tolist()


@pytest.mark.parametrize("panel", MODES)
def test_canonical_layouts(panel):
    r, c, w = *np.indices((64, 128)), panel // 2
    along_k, along_m = (generate_canonical_layout((64, 128), td.float16, major, MODES[panel]) for major in ("K", "MN"))
    swizzled = lambda at: at ^ (at >> 6 & panel // 16 - 1) << 3  # noqa: E731
    assert np.array_equal(along_k.as_shared_layout()(r, c), swizzled(c // w * 64 * w + r * w + c % w))
    plain = c // 8 * 8 * 64 + r // w * 8 * w + c % 8 * w + r % w
    turned = plain if panel == 16 else swizzled(r // w * 128 * w + c * w + r % w)
    assert np.array_equal(along_m.as_shared_layout()(r, c), turned)
    with pytest.raises(ValueError, match="multiple"):
        generate_canonical_layout((12, 128), td.float16, "K", MODES[panel])


FREE = "\nself.tcgen05.dealloc(t)"
SHARED = "s = self.shared_tensor(dtype=float16, shape=[128, 32])\n"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("pass", "never freed"),
        ("if self.blockIdx.x > 0:\n    return" + FREE, "returns before"),
        (FREE + FREE, "after it was freed"),
        ("self.tcgen05.dealloc(t[:, :16])", "is a view"),
        ("self.tcgen05.alloc(float32, [128, 513])", "513 columns"),
        ("self.tcgen05.alloc(float32, [128, 257])", "640 columns"),
        ("self.tcgen05.alloc(float32, [48, 8])", "32, 64 or 128"),
        ("self.tcgen05.alloc(float16, [128, 3])", "fill 32-bit cells"),
        ("self.tcgen05.relinquish_alloc_permit(2)" + FREE, "the same cta_group"),
        ("self.tcgen05.load(t[32:96, :])", "needs 64 threads that start 32"),
        ("t[16:48, :]", "multiple of 32"),
        ("t.transpose()", "order of the axes"),
        ("t[:, 0]", "first and last axes"),
        ("t[:, :] = 0", "tcgen05.store"),
        ("self.tcgen05.slice(t, [0, 120], [0, 1], [128, 16])", "does not fit"),
        ("self.tcgen05.view(t, int8, [128, 128])", "keeps its lanes and bits"),
        ("self.tcgen05.load(self.tcgen05.view(t, int8, [128, 512])[:, 1:5])" + FREE, "inside a 32-bit cell"),
        (SHARED + "self.tcgen05.mma(s, s, t, False)", r"multiplies \(128, K\)"),
        (SHARED + "self.tcgen05.mma(s[:, :8], s.T[:8, :], t, False)", "K to be a multiple of 16"),
        ("s = self.shared_tensor(dtype=f4e2m1, shape=[128, 64])\nself.tcgen05.mma(s, s.T, t, 0)", "to float8_e4m3"),
        ("self.tcgen05.commit(self.mbarrier.alloc([1])[0], multicast_mask=0)", "cannot be 0"),
        ("with self.single_thread():\n    self.tcgen05.dealloc(t)", "whole warps"),
    ],
)
def test_misuse_is_refused_at_a_line(script, lines, message):
    with pytest.raises(CompileError, match=rf"(?s){message}.*script_\d+\.py"):
        script("", f"t = self.tcgen05.alloc(float32, [128, 128])\n{lines}", warps=4).build()


def test_a_pair_needs_a_cluster(script):
    with pytest.raises(CompileError, match="needs pairs"):
        script("", "t = self.tcgen05.alloc(float32, [128, 8], cta_group=2)" + FREE).build()
