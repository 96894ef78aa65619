"""Gluon reaches the forms that Triton does not choose: every load shape, copies, pairs and launch control."""

import re

import ml_dtypes
import numpy as np
import pytest

from warpyard.core import Target
from warpyard.launcher.emulator import KernelError
from warpyard.launcher.toolchain import assemble

from ..runners import emulate
from .compilers import Tiled, compiled, integers, product, run

pytest.importorskip("triton", minversion="3.9")
gluon = pytest.importorskip("triton.experimental.gluon")
gl = pytest.importorskip("triton.experimental.gluon.language")
blackwell = pytest.importorskip("triton.experimental.gluon.language.nvidia.blackwell")
mbarrier, tma, clc = blackwell.mbarrier, blackwell.tma, blackwell.clc
pytestmark = pytest.mark.blackwell


@gluon.jit
def places(M: gl.constexpr, N: gl.constexpr, layout: gl.constexpr):
    rows, columns = gl.arange(0, M, gl.SliceLayout(1, layout)), gl.arange(0, N, gl.SliceLayout(0, layout))
    return rows[:, None] * N + columns[None, :]


@gluon.jit
def there_and_back(x, y, M: gl.constexpr, STRIDE: gl.constexpr, THERE: gl.constexpr, BACK: gl.constexpr):
    tile = blackwell.allocate_tensor_memory(x.dtype.element_ty, [M, 64], blackwell.TensorMemoryLayout((M, 64), STRIDE))
    tile.store(gl.load(x + places(M, 64, tile.get_reg_layout(instr_variant=THERE))))
    layout: gl.constexpr = tile.get_reg_layout(instr_variant=BACK)
    gl.store(y + places(M, 64, layout), tile.load(layout))


@pytest.mark.parametrize(
    "dtype, m, stride, there, back, forms",
    [
        (np.int32, 128, 1, "16x64b", "32x32b", ()),
        (np.int32, 128, 1, "32x32b", "16x128b", ()),
        (np.int16, 128, 1, "16x256b", "32x32b", ()),
        (np.int32, 64, 1, "32x32b", "16x256b", ("16x32bx2",)),
        (np.int16, 128, 2, "32x32b", "16x256b", ("unpack::16b", ".pack::16b")),
    ],
)
def test_a_tile_stored_in_one_shape_is_loaded_in_another(dtype, m, stride, there, back, forms):
    x = np.arange(m * 64, dtype=dtype).reshape(m, 64)
    program = compiled(there_and_back, [x, np.zeros_like(x)], M=m, STRIDE=stride, THERE=there, BACK=back)
    np.testing.assert_array_equal(run(program, *(forms or (there, back)))[1], x)


def test_a_store_lands_only_at_its_wait():
    x = np.arange(128 * 64, dtype=np.int32).reshape(128, 64)
    program = compiled(there_and_back, [x, np.zeros_like(x)], M=128, STRIDE=1, THERE="16x64b", BACK="32x32b")
    program.ptx = re.sub(r"tcgen05.wait::st[^;]*;", "", program.ptx)
    assert (emulate(program)[1] == -1).all()
    with pytest.raises(KernelError, match="no tcgen05.wait::st"):
        emulate(program, check=True)


@gluon.jit
def greatest(x, y):
    tile = blackwell.allocate_tensor_memory(gl.float32, [128, 64], blackwell.TensorMemoryLayout((128, 64), 1))
    tile.store(gl.load(x + places(128, 64, tile.get_reg_layout())))
    _, peaks = tile.load_max(abs=True)
    gl.store(y + gl.arange(0, 128, peaks.type.layout), peaks)


def test_a_load_that_reduces():
    x = np.random.default_rng(0).standard_normal((128, 64), np.float32)
    program = compiled(greatest, [x, np.zeros(128, np.float32)], capability=103)
    np.testing.assert_array_equal(run(program, "tcgen05.ld.red")[1], np.abs(x).max(axis=1))


@gluon.jit
def copy(x, y, N: gl.constexpr, SWIZZLE: gl.constexpr):
    tile = blackwell.allocate_tensor_memory(gl.int32, [128, N], blackwell.TensorMemoryLayout((128, N), 1))
    at = places(128, N, tile.get_reg_layout())
    staged = gl.allocate_shared_memory(gl.int32, [128, N], gl.NVMMASharedLayout(SWIZZLE, 32), gl.load(x + at))
    done = mbarrier.allocate_mbarrier()
    mbarrier.init(done, 1)
    blackwell.fence_async_shared()
    blackwell.tcgen05_copy(staged, tile)
    blackwell.tcgen05_commit(done)
    mbarrier.wait(done, 0)
    gl.store(y + at, tile.load())


@pytest.mark.parametrize("n, swizzle", [(16, 32), (32, 64), (64, 128)])
def test_copies_from_shared_memory(n, swizzle):
    x = np.arange(128 * n, dtype=np.int32).reshape(128, n)
    program = compiled(copy, [x, np.zeros_like(x)], N=n, SWIZZLE=swizzle)
    np.testing.assert_array_equal(run(program, "tcgen05.cp.cta_group::1.128x256b")[1], x)


@gluon.jit
def paired(a, b, c, k, M: gl.constexpr, N: gl.constexpr, BLOCKS: gl.constexpr):
    left = gl.allocate_shared_memory(a.dtype, a.block_shape, a.layout)
    right = gl.allocate_shared_memory(b.dtype, b.block_shape, b.layout)
    layout: gl.constexpr = blackwell.TensorMemoryLayout((M // BLOCKS, N), 1, a.layout.cga_layout, two_ctas=True)
    total = blackwell.allocate_tensor_memory(gl.float32, [M, N], layout)
    loaded, multiplied = mbarrier.allocate_mbarrier(two_ctas=True), mbarrier.allocate_mbarrier()
    mbarrier.init(loaded, 1)
    mbarrier.init(multiplied, blackwell.tcgen05_mma_barrier_count([left, right], True, True))
    for step in range(k):
        mbarrier.expect(loaded, a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a, [gl.program_id(0) * M, step * 64], loaded, left, multicast=True)
        tma.async_load(b, [step * 64, 0], loaded, right, multicast=True)
        mbarrier.wait(loaded, step & 1, deps=[left, right])
        blackwell.tcgen05_mma(left, right, total, use_acc=step > 0, multicast=True, mbarriers=[multiplied])
        mbarrier.wait(multiplied, step & 1, deps=[left, right])
    gl.store(c + gl.program_id(0) * M * N + places(M, N, total.get_reg_layout()), total.load())


@pytest.mark.parametrize(
    "dtype, m, n, blocks",
    [(np.float16, 256, 128, 2), (ml_dtypes.float8_e4m3fn, 128, 64, 2), (ml_dtypes.bfloat16, 512, 32, 4)],
)
def test_pairs_of_blocks(dtype, m, n, blocks):
    a, b = integers((2 * m, 192), dtype), integers((192, n), dtype)
    element = {np.float16: gl.float16, ml_dtypes.bfloat16: gl.bfloat16}.get(dtype, gl.float8e4nv)
    splits = [[[1, 0], [2, 0]][: blocks // 2], [[0, 1], [0, 0]][: blocks // 2]]
    tiled = [
        Tiled(array, box, gl.NVMMASharedLayout.get_default_for(list(box), element, cga_layout=split))
        for array, box, split in zip((a, b), ((m, 64), (64, n)), splits, strict=True)
    ]
    arguments = [*tiled, np.zeros((2 * m, n), np.float32), 3]
    program = compiled(paired, arguments, (2,), options={"num_ctas": blocks}, M=m, N=n, BLOCKS=blocks)
    forms = ["tcgen05.mma.cta_group::2", "2d.cta_group::2"] + ["bytes.multicast::cluster"] * (blocks > 2)
    np.testing.assert_array_equal(run(program, *forms)[2], product(a, b))
    if blocks == 2:  # The same copies, as PTX also lets them be spelled.
        ordered = r"2d.shared::cta.global.tile\1.cta_group::2"
        program.ptx, count = re.subn(r"2d.cta_group::2.shared::cluster.global(\S*)", ordered, program.ptx)
        assert count and assemble(program.ptx, Target.parse("sm_100a"), "paired").cubin
        np.testing.assert_array_equal(run(program)[2], product(a, b))
        program.ptx = program.ptx.replace("bytes.cta_group::2", "bytes")
        with pytest.raises(KernelError, match="an mbarrier outside that block"):
            emulate(program)


@gluon.jit
def staged_scales(scales, ROWS: gl.constexpr, SPLIT: gl.constexpr, BASES: gl.constexpr):
    spread: gl.constexpr = gl.BlockedLayout([1, 4], [32, 1], [4, 1], [1, 0], SPLIT)
    values = gl.load(scales + places(ROWS, 4, spread))
    staged = gl.allocate_shared_memory(gl.uint8, [ROWS, 4], BASES, values)
    held = blackwell.allocate_tensor_memory(gl.uint8, [ROWS, 4], blackwell.TensorMemoryScalesLayout(SPLIT))
    return staged, held


@gluon.jit
def scaled(a, b, c, a_scales, b_scales, M: gl.constexpr, SAME: gl.constexpr, A: gl.constexpr, B: gl.constexpr):
    left = gl.allocate_shared_memory(a.dtype, a.block_shape, a.layout)
    right = gl.allocate_shared_memory(b.dtype, b.block_shape, b.layout)
    layout: gl.constexpr = blackwell.TensorMemoryLayout((128, 128), 1, a.layout.cga_layout, two_ctas=M > 128)
    total = blackwell.allocate_tensor_memory(gl.float32, [M, 128], layout)
    a_staged, a_held = staged_scales(a_scales, M, a.layout.cga_layout, A)
    b_staged, b_held = staged_scales(b_scales, 128, SAME, B)
    loaded, multiplied = mbarrier.allocate_mbarrier(two_ctas=M > 128), mbarrier.allocate_mbarrier()
    mbarrier.init(loaded, 1)
    mbarrier.init(multiplied, 1)
    blackwell.fence_async_shared()
    mbarrier.expect(loaded, a.nbytes_per_cta + b.nbytes_per_cta)
    tma.async_load(a, [0, 0], loaded, left)
    tma.async_load(b, [0, 0], loaded, right)
    mbarrier.wait(loaded, 0, deps=[left, right])
    blackwell.tcgen05_copy(a_staged, a_held)
    blackwell.tcgen05_copy(b_staged, b_held)
    turned = right.permute((1, 0))
    blackwell.tcgen05_mma_scaled(
        left, turned, total, a_held, b_held, "e4m3", "e4m3", use_acc=False, mbarriers=[multiplied]
    )
    mbarrier.wait(multiplied, 0, deps=[left, right])
    gl.store(c + places(M, 128, total.get_reg_layout()), total.load())


@pytest.mark.parametrize("blocks", [1, 2])
def test_block_scales_copied_to_every_quarter(blocks):
    m, more, random = 128 * blocks, blocks - 1, np.random.default_rng(0)
    a, b = integers((m, 128), ml_dtypes.float8_e4m3fn), integers((128, 128), ml_dtypes.float8_e4m3fn, 1)
    scales = [random.integers(125, 130, (len(each), 4), np.uint8) for each in (a, b)]
    tiled = [Tiled(each, each.shape, gl.NVMMASharedLayout(128, 8, cga_layout=[[1, 0]] * more)) for each in (a, b)]
    bases = [[0, 1], [0, 2], [32, 0], [64, 0], [1, 0], [2, 0], [4, 0], [8, 0], [16, 0]]
    layouts = {name: gl.SharedLinearLayout(bases, [[rows, 0]] * more) for name, rows in (("A", 128), ("B", 0))}
    arguments, same = [*tiled, np.zeros((m, 128), np.float32), *scales], gl.constexpr(((0, 0),) * more)
    program = compiled(scaled, arguments, options={"num_ctas": blocks}, M=m, SAME=same, **layouts)
    x, y = (each * (2.0 ** (powers - 127.0)).repeat(32, axis=1) for each, powers in zip((a, b), scales, strict=True))
    forms = "32x128b", f"cta_group::{blocks}.kind::mxf8f6f4"
    np.testing.assert_array_equal(run(program, *forms)[2], product(x, y.T))


@gluon.jit
def steal(visits, workers, SPLIT: gl.constexpr):
    answer = gl.allocate_shared_memory(gl.int64, [2], gl.SwizzledSharedLayout(1, 1, 1, [0], SPLIT))
    answered = mbarrier.allocate_mbarrier()
    mbarrier.init(answered, 1)
    x, y, turn, going = gl.program_id(0), gl.program_id(1), 0, gl.to_tensor(True)
    while going:
        gl.atomic_add(visits + y * 5 + x, 1)
        gl.store(workers + y * 5 + x, gl.program_id(1) * 5 + gl.program_id(0))
        mbarrier.expect(answered, 16)
        clc.try_cancel(answer, answered)
        mbarrier.wait(answered, turn & 1)
        result = clc.load_result(answer)
        x, y, turn, going = result.program_id(0), result.program_id(1), turn + 1, result.is_canceled()


@pytest.mark.parametrize("blocks", [1, 2])
def test_running_clusters_take_over_those_that_have_not_started(blocks):
    split = gl.constexpr(((0,),) * (blocks - 1))
    program = compiled(steal, [*np.zeros((2, 20), np.int32)], (5, 4), options={"num_ctas": blocks}, SPLIT=split)
    assert run(program, "try_cancel", *["multicast::cluster::all"] * (blocks - 1))[0].tolist() == [1] * 20
    assert len(set(emulate(program)[1].tolist())) == 7
