"""Global and shared memory: narrow types, views, edges, widths and bank conflicts."""

import re

import numpy as np
import pytest

import warpyard.tile_dsl as td
from warpyard import launcher
from warpyard.core import ArraySpec
from warpyard.tile_dsl import float16, float32, int32, uint8
from warpyard.tile_dsl.codegen.shared_access import SharedAccess
from warpyard.tile_dsl.instructions.shared import LoadShared, StoreShared
from warpyard.tile_dsl.layout import global_column_major, global_compose, global_row_major
from warpyard.tile_dsl.passes import run_passes


def ptx_of(kernel, *args, target="sm_90a"):
    return kernel.using(target=target).compile(*args).compiled_programs[0].ptx


def accesses(ptx):
    return set(re.findall(r"\b(?:ld|st)(?:matrix)?\.(?!param)\S+", ptx))


@pytest.mark.parametrize("nbits", range(1, 8))
def test_128_threads_copy_128_narrow_elements_byte_for_byte(script, run, rng, nbits):
    body = """
        box = self.shared_tensor(dtype=dtype, shape=[128])
        one_each = self.load_global(self.global_view(x, dtype=dtype, shape=[128]), offsets=[0], shape=[128])
        self.store_shared(box, one_each)
        self.sync()
        again = self.load_shared(box)
        self.store_global(self.global_view(y, dtype=dtype, shape=[128]), again, offsets=[0])
        self.annotate_layout(one_each, spatial(128))
        self.annotate_layout(again, spatial(128))
    """
    x, y = rng.integers(0, 256, (2, 16 * nbits), np.uint8)
    run(script("x: ~dtype, y: ~dtype", body, warps=4, dtype=getattr(td, f"uint{nbits}b")), x, y)
    assert y.tobytes() == x.tobytes()


def test_narrow_stores_leave_their_neighbours(script, run):
    body = """
        values = self.register_tensor(dtype=uint3b, shape=[3], init=lambda i: [5, 2, 7][i])
        self.store_global(self.global_view(y, dtype=uint3b, shape=[3]), values, offsets=[0])
    """
    y = np.array([0, 0xF0], np.uint8)
    run(script("y: void_p", body), y)
    assert y.tolist() == [0xD5, 0xF1]


class LastRow(td.Script):
    def __call__(self, rows: int32, columns: int32, p: ~uint8):
        self.attrs.warps, self.attrs.blocks = 4, td.utils.cdiv(columns, 2048)
        matrix, at = self.global_view(p, dtype=uint8, shape=[rows, columns]), self.blockIdx.x * 2048
        last = self.load_global(matrix, offsets=[rows - 1, at], shape=[1, 2048])
        self.store_global(matrix, last + 1, offsets=[rows - 1, at])
        self.store_global(matrix[0], last[0], offsets=[at])
        start = (rows - 2) * columns
        self.store_global(self.global_view(p + start, dtype=uint8, shape=[columns]), last[0] + 2, offsets=[at])
        flat = self.global_view(p, dtype=uint8, shape=[start])
        self.store_global(flat, last[0] + 3, offsets=[start - columns + at])


@pytest.mark.gpu
def test_the_last_row_of_a_view_beyond_two_gigabytes():
    torch = pytest.importorskip("torch")
    matrix = torch.zeros(65536, 40000, dtype=torch.uint8, device="cuda")
    matrix[-1] = row = torch.randint(0, 250, (40000,), dtype=torch.uint8, device="cuda")
    LastRow()(65536, 40000, matrix)
    assert torch.equal(matrix[0], row) and torch.equal(matrix[-1], row + 1) and torch.equal(matrix[-2], row + 2)
    assert torch.equal(matrix[-3], row + 3) and not matrix[1:-3].view(torch.int64).any()


@pytest.mark.emulator
@pytest.mark.parametrize("built_small", [False, True])
def test_the_same_on_the_emulator(rng, monkeypatch, tmp_path, built_small):
    monkeypatch.setenv("WARPYARD_CHECK", "0")
    matrix = np.zeros((65536, 40000), np.uint8)  # Only the pages that are touched take memory.
    matrix[-1] = row = rng.integers(0, 250, 40000, np.uint8)
    kernel = LastRow()
    if built_small:
        kernel = launcher.load(kernel.build(128, 40000, matrix[:128]).save(tmp_path / "small.wyk"))
    kernel(65536, 40000, matrix)
    np.testing.assert_array_equal(matrix[[0, -1, -2, -3]], [row, row + 1, row + 2, row + 3])


def test_dims_can_transpose_and_outside_elements_are_zero(script, run, rng):
    body = """
        source = self.global_view(x, dtype=float32, shape=[3, 5, 6])
        tile = self.load_global(source, offsets=[-1, 2, 1], shape=[8, 4], dims=[2, 0])
        self.store_global(self.global_view(y, dtype=float32, shape=[8, 4]), tile, offsets=[0, 0])
    """
    x, y = rng.random((3, 5, 6), np.float32), np.ones((8, 4), np.float32)
    run(script("x: ~float32, y: ~float32", body), x, y)
    np.testing.assert_array_equal(y, np.pad(x[:, 2, 1:].T, ((0, 3), (1, 0))))


def test_slices_strides_and_layouts_of_global_views(script, run):
    body = """
        out = self.global_view(y, dtype=int32, shape=[3, 4, 8])
        plain = self.global_view(x, dtype=int32, shape=[8, 8])
        out[0] = self.load_global(plain[n : n + 2, 3:], offsets=[0, 0], shape=[4, 8])
        strided = self.global_view(x, dtype=int32, shape=[4, 8], strides=[1, n])
        out[1] = self.load_global(strided, offsets=[0, 0], shape=[4, 8])
        out[2] = self.load_global(self.global_view(x, dtype=int32, layout=tiled), offsets=[0, 0], shape=[4, 8])
    """
    x, y = np.arange(64, dtype=np.int32), np.ones((3, 4, 8), np.int32)
    tiled = global_compose(global_row_major(2, 2), global_column_major(2, 4))
    run(script("n: int32, x: ~int32, y: ~int32", body, tiled=tiled), 5, x, y)
    np.testing.assert_array_equal(y[0], np.pad(x.reshape(8, 8)[5:7, 3:], ((0, 2), (0, 3))))
    np.testing.assert_array_equal(y[1], np.c_[:4] + 5 * np.r_[:8])
    np.testing.assert_array_equal(y[2], x[:32].reshape(2, 2, 4, 2).transpose(0, 3, 1, 2).reshape(4, 8))


def test_shared_tensors_can_be_reshaped_permuted_and_reinterpreted(script, run, rng):
    body = """
        box = self.shared_tensor(dtype=float32, shape=[2, 8, 16])
        box[stage] = self.load_global(self.global_view(x, dtype=float32, shape=[8, 16]), offsets=[0, 0], shape=[8, 16])
        self.sync()
        turned = self.load_shared(self.reshape_shared(box[stage], [4, 2, 16]).permute([2, 0, 1]))
        self.store_global(self.global_view(y, dtype=float32, shape=[16, 4, 2]), turned, offsets=[0, 0, 0])
        raw = self.load_shared(self.view_shared(box[stage, 2:4], dtype=uint8, shape=[128]))
        self.store_global(self.global_view(z, dtype=uint8, shape=[128]), raw, offsets=[0])
    """
    x, y, z = rng.random((8, 16), np.float32), np.zeros((16, 4, 2), np.float32), np.zeros(128, np.uint8)
    run(script("stage: int32, x: ~float32, y: ~float32, z: ~uint8", body), 1, x, y, z)
    np.testing.assert_array_equal(y, x.reshape(4, 2, 16).transpose(2, 0, 1))
    assert z.tobytes() == x[2:4].tobytes()


def test_freed_shared_memory_is_reused_but_not_by_a_concurrent_group(script):
    def shared_bytes(body):
        return script("", body, warps=2).compile().compiled_programs[0].launch.shared.value

    use = "self.free_shared(self.shared_tensor(dtype=uint8, shape=[1024]))"
    assert shared_bytes(f"{use}\n{use}") == 1024
    assert shared_bytes(f"with self.single_warp(0): {use}\nwith self.single_warp(1): {use}") == 2048


def test_a_clean_workspace_is_shared_by_the_blocks(script, run):
    body = """
        turn = self.global_tensor(int32, [1], requires_clean=True)
        out = self.global_view(p, dtype=int32, shape=[n])
        me = self.blockIdx.x
        self.lock_semaphore(turn[0].item_ptr(), me)
        out[me] = (out[me - 1].item() if me > 0 else 0) + me
        self.sync()
        self.release_semaphore(turn[0].item_ptr(), (me + 1) % n)
    """
    kernel = script("n: int32, p: ~int32", body, blocks="n")
    for _ in range(2):
        out = np.zeros(5, np.int32)
        run(kernel, 5, out)
        assert out.tolist() == [0, 1, 3, 6, 10]


class Copy(td.Script):
    def __call__(self, m: int32, n: int32, x: ~float16, y: ~float16):
        self.attrs.warps, self.attrs.blocks = 4, (td.utils.cdiv(m, 16), td.utils.cdiv(n, 64))
        at = [self.blockIdx.x * 16, self.blockIdx.y * 64]
        tile = self.load_global(self.global_view(x, dtype=float16, shape=[m, n]), offsets=at, shape=[16, 64])
        self.store_global(self.global_view(y, dtype=float16, shape=[m, n]), tile * tile + 1, offsets=at)


@pytest.mark.parametrize(
    ("m", "n", "address", "load", "masked"),
    [
        (128, 256, 0, "v4.b32", False),
        (127, 72, 0, "v4.b32", True),
        (128, 68, 0, "v2.b32", True),
        (128, 67, 0, "u16", True),
        (128, 256, 4, "b32", False),
    ],
)
def test_loads_are_as_wide_and_as_bare_as_the_guards_allow(m, n, address, load, masked):
    ptx = ptx_of(Copy(), m, n, ArraySpec((m, n), "float16", address=address), ArraySpec((m, n), "float16"))
    assert {name for name in accesses(ptx) if name.startswith("ld")} == {f"ld.global.{load}"}
    assert ("@p ld" in ptx) == masked
    assert ptx.count("mul.f16x2") == 4 and "cvt.f32.f16" not in ptx


def test_an_artifact_falls_back_for_other_sizes_and_alignments(tmp_path, run, rng):
    spec = ArraySpec((128, 128), "float16")
    kernel = launcher.load(Copy().build(128, 128, spec, spec).save(tmp_path / "copy.wyk"))
    x = rng.integers(-9, 9, (19, 67)).astype(np.float16)
    y = np.zeros_like(x)
    run(kernel, 19, 67, x, y)
    np.testing.assert_array_equal(y, x * x + 1)


class Epilogue(td.Script):
    def __init__(self, columns):
        super().__init__()
        self.columns = columns

    def __call__(self, x: ~float16):
        self.attrs.warps, self.attrs.blocks = 4, 1
        matrix = self.global_view(x, dtype=float16, shape=[64, self.columns])
        box = self.shared_tensor(dtype=float16, shape=matrix.shape)
        self.store_shared(box, self.load_global(matrix, offsets=[0, 0], shape=box.shape))
        self.sync()
        eye = self.register_tensor(dtype=float16, shape=[self.columns] * 2, init=lambda i, j: i + j == self.columns - 1)
        product = self.dot(self.load_shared(box), eye, acc_dtype=float32)
        self.sync()
        self.store_shared(box, product.to(float16))
        self.sync()
        self.store_global(matrix, self.load_shared(box), offsets=[0, 0])


@pytest.mark.parametrize("columns", [16, 32, 64, 128])
def test_inferred_shared_layouts_have_no_bank_conflicts(run, rng, columns):
    kernel, x = Epilogue(columns), rng.normal(size=(64, columns)).astype(np.float16)
    call = kernel.offline_call(x)
    program = run_passes(lambda: kernel.source.translate(call.specialisation.payload, {}, call.target))
    transfers = [each for each in program.instructions if isinstance(each, LoadShared | StoreShared)]
    assert len(transfers) == 4
    for each in transfers:
        view = (each.inputs if isinstance(each, LoadShared) else each.outputs)[0]
        access = SharedAccess(program.facts, view, each.tiles[0].layout)
        plan = access.plan(matrices=True)
        assert (plan.width, plan.matrices in (0, 4)) == (128, True)
        for rows in view.layout.optional_swizzle(access.starts(plan)[:32]).T.reshape(-1, 8):
            assert len(set(rows * 2 // 16 % 8)) == 8, "eight 16-byte accesses must cover all 32 banks"
    assert any(name.startswith("stmatrix") for name in accesses(ptx_of(kernel, x)))
    assert not any(name.startswith("stmatrix") for name in accesses(ptx_of(kernel, x, target="sm_80")))
    expected = x[:, ::-1].copy()
    run(kernel, x)
    np.testing.assert_array_equal(x, expected)


def test_both_sides_of_a_narrowing_cast_get_16_byte_accesses(script):
    body = """
        tile = self.load_global(self.global_view(x, dtype=float32, shape=[512]), offsets=[0], shape=[512])
        self.store_global(self.global_view(y, dtype=int8, shape=[512]), tile.to(int8), offsets=[0])
    """
    ptx = ptx_of(script("x: ~float32, y: ~int8", body), ArraySpec(512, "float32"), ArraySpec(512, "int8"))
    assert accesses(ptx) == {"ld.global.v4.b32", "st.global.v4.b32"}


@pytest.mark.parametrize("threads", [1, 8, 128])
@pytest.mark.parametrize("checked_bounds", [False, True])
def test_copies_with_a_cache_policy(script, run, rng, threads, checked_bounds):
    body = f"""
        source, result = (self.global_view(p, dtype=float16, shape=[n, 192]) for p in (x, y))
        self.shared_tensor(dtype=uint8, shape=[2048])
        box = self.shared_tensor(dtype=float16, shape=[3, 2, 192])
        for row in range(0, n, 2):
            with self.thread_group(0, {threads}):
                self.copy_async(source, box[row % 3], [row, 0], evict="evict_first", check_bounds={checked_bounds})
                self.copy_async_wait_all()
            self.sync()
            self.store_global(result, self.load_shared(box[row % 3]), offsets=[row, 0])
    """
    kernel, (x, y) = script("n: int32, x: ~float16, y: ~float16", body, 4), rng.random((2, 10, 192)).astype(np.float16)
    run(kernel, 10, x, y)
    np.testing.assert_array_equal(y, x)
    assert "L2::cache_hint" in ptx_of(kernel, 10, x, y)
