"""On Hopper a loop with a matrix product loads boxes through tensor maps. Whatever it uses, the tiles are the same."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import warpyard.arrange.language as ntl
from warpyard import launcher
from warpyard.arrange import Tensor, make
from warpyard.core import ArraySpec, TensorMap

torch = pytest.importorskip("torch")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HOPPER = DEVICE == "cpu" or torch.cuda.get_device_capability() == (9, 0)


def product(a, b, out):
    total = ntl.zeros(out.shape, ntl.float32)
    for k in range(a.shape[0]):
        total += ntl.dot(a[k], b[k])
    out = total


def kernel_for(a, b, tile=(64, 32, 32), application=product, **options):
    """`a` and `b` are symbolic matrices."""
    m, n, k = tile
    out = Tensor(2).tile((m, n))
    a = a.tile((m, k)).tile((1, -1)).expand((-1, out.shape[1]))
    b = b.tile((k, n)).tile((-1, 1)).expand((out.shape[0], -1))
    a.dtype, b.dtype = a.dtype.squeeze(0), b.dtype.squeeze(1)
    return make(lambda *same: same, application, (a, b, out), **{"num_warps": 4, "max_num_configs": 1} | options)


def integers(*shape, dtype=torch.float16):
    return torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(sum(shape))).to(DEVICE, dtype)


def mapped(kernel, *args):
    return "".join(each.argument for each in kernel.variant(*args).launch.params if isinstance(each, TensorMap))


def check(kernel, a, b, expected, maps):
    out = torch.full(expected.shape, torch.nan, device=DEVICE)
    kernel(a, b, out)
    assert torch.equal(out, expected.float())
    assert maps is None or mapped(kernel, a, b, out) == maps * HOPPER


@pytest.mark.parametrize(
    "a, b, maps",
    [
        (lambda: integers(70, 40), lambda: integers(40, 24), "ab"),
        (lambda: integers(40, 72).T, lambda: integers(21, 40).T, "ab"),
        (lambda: integers(70, 48)[:, :37], lambda: integers(74, 24)[::2], "ab"),
        (lambda: integers(70, 37), lambda: integers(37, 24), "b"),
        (lambda: integers(70, 48)[:, 1:41], lambda: integers(40, 48)[:, ::2], ""),
        (lambda: integers(1, 40).expand(70, 40), lambda: integers(40, 24), "b"),
        (lambda: integers(70, 8)[:, :0], lambda: integers(8, 24)[:0], ""),
        (lambda: integers(70, 36, dtype=torch.float32), lambda: integers(36, 20, dtype=torch.float32), "ab"),
        (lambda: integers(70, 40, dtype=torch.bfloat16), lambda: integers(40, 24, dtype=torch.bfloat16), "ab"),
    ],
    ids="ragged transposed strided odd misaligned broadcast empty float32 bfloat16".split(),
)
def test_layouts(a, b, maps):
    a, b = a(), b()
    check(kernel_for(Tensor(2), Tensor(2)), a, b, a.double() @ b.double(), maps)


def seen_through(view, values, other=0):
    positions = torch.from_numpy(view(Tensor(shape=values.shape)).eval()).to(DEVICE)
    return torch.where(positions < 0, other, values.flatten()[positions]).double()


@pytest.mark.parametrize(
    "shape, view, other, maps",
    [
        ((70, 40), lambda a: a[:50, :33], 0, "ab"),
        ((70, 48), lambda a: a[3:60, 8:], 0, "ab"),
        ((70, 48), lambda a: a[:, 3:], 0, "b"),
        ((60, 24), lambda a: a.pad(((5, 2), (8, 3))), 0, "ab"),
        ((60, 24), lambda a: a[2:].pad(((5, 2), (0, 0))), 0, "b"),
        ((70, 40), lambda a: a[::-1], 0, "b"),
        ((3, 70, 40), lambda a: a[2], 0, "ab"),
        ((70, 5, 8), lambda a: a.flatten(1), 0, "ab"),
        ((70, 5, 8), lambda a: a[:, :, :7].flatten(1), 0, "b"),
        ((60, 32), lambda a: a.pad(((0, 4), (0, 0))), 2, "b"),
        ((64, 32), lambda a: a, 2, "ab"),
    ],
)
def test_views(shape, view, other, maps):
    a = integers(*shape)
    left = seen_through(view, a, other)
    b = integers(left.shape[1], 24)
    check(kernel_for(view(Tensor(len(shape), other=other)), Tensor(2)), a, b, left @ b.double(), maps)


ends = st.sampled_from([0, 0, 0, 3, 8, 16, -3, -8])
edges = st.tuples(st.tuples(ends, ends), st.tuples(ends, ends))
extents = st.sampled_from([16, 32, 64, 128, 24])
# Each pad is a crop where it is negative.
cases = st.tuples(st.lists(edges, max_size=2), st.booleans(), st.booleans(), st.tuples(extents, extents, extents))


@pytest.mark.parametrize("examples", [12, pytest.param(300, marks=[pytest.mark.full, pytest.mark.timeout(1800)])])
def test_padded_and_cropped_matrices_equal_eval(examples):
    @settings(max_examples=examples)
    @given(cases)
    def agrees(case):
        pads, permuted, column_major, tile = case

        def view(tensor):
            for pad in pads:
                tensor = tensor.pad(pad)
            return tensor.permute((1, 0)) if permuted else tensor

        a = integers(56, 72).T if column_major else integers(72, 56)
        left = seen_through(view, a)
        b = integers(left.shape[1], 40)
        check(kernel_for(view(Tensor(2)), Tensor(2), tile), a, b, left @ b.double(), None)

    agrees()


def test_heads_in_any_order_and_tiles_with_dimensions_of_one():
    def arrangement(a, b, out):
        out = out.tile((1, 1, 64, 32))
        a = a.tile((1, 1, 64, 32)).tile((1, 1, 1, -1)).expand((-1, -1, -1, out.shape[3]))
        b = b.tile((1, 1, 32, 32)).tile((1, 1, -1, 1)).expand((-1, -1, out.shape[2], -1))
        a.dtype, b.dtype = a.dtype.squeeze((0, 1, 2)), b.dtype.squeeze((0, 1, 3))
        a.dtype.dtype, b.dtype.dtype, out.dtype = (
            a.dtype.dtype.squeeze(0),
            b.dtype.dtype.squeeze(0),
            out.dtype.squeeze(0),
        )
        return a, b, out

    a, b = integers(2, 70, 3, 40).transpose(1, 2), integers(3, 24, 2, 40).permute(2, 0, 3, 1)
    kernel = make(arrangement, product, [Tensor(4) for _ in range(3)], num_warps=4, max_num_configs=1)
    check(kernel, a, b, a.double() @ b.double(), "ab")


def test_an_array_that_the_kernel_writes_is_loaded_by_its_threads():
    def application(a, b, out):
        a[0] = 1
        product(a, b, out)

    a, b = integers(64, 64), integers(64, 32)
    expected = torch.cat([torch.ones_like(a[:, :32]), a[:, 32:]], 1).double() @ b.double()
    check(kernel_for(Tensor(2), Tensor(2), application=application), a, b, expected, "")


def test_maps_give_way_where_only_they_would_not_fit():
    def application(a, b, out):
        total = ntl.zeros(out.shape, ntl.float32)
        for k in range(a.shape[0]):
            ones = ntl.full((256, 16), 1, ntl.float16)
            total += ntl.dot(ones, ntl.full((16, 16), 1, ntl.float16)) + ntl.sum(a[k]) + ntl.sum(b[k])
        out = total

    kernel = kernel_for(Tensor(2), Tensor(2), (256, 16, 256), application, num_stages=2).using(target="sm_90a")
    square = ArraySpec((512, 512), "float32")
    call = kernel.offline_call(square, square, square)
    variant = call.variant(call.space.default_config())
    assert variant.notes == ("tensor maps would not fit in shared memory",) and "bulk" not in variant.ptx


def test_an_artifact_runs_with_and_without_its_maps():
    square = ArraySpec((128, 128), "float16")
    loaded = launcher.load(kernel_for(Tensor(2), Tensor(2)).build(square, square, ArraySpec((128, 128), "float32")))
    for size, maps in (128, "ab"), (45, ""):
        a = integers(size, size)
        check(loaded, a, a, a.double() @ a.double(), maps)


def test_a_warm_launch_follows_its_arrays():
    kernel, b = kernel_for(Tensor(2), Tensor(2)), integers(32, 32)
    for a in integers(3, 64, 32):
        check(kernel, a, b, a.double() @ b.double(), "ab")


def test_the_tuner_may_do_without():
    kernel = kernel_for(Tensor(2), Tensor(2), max_num_configs=None)
    specs = [ArraySpec((64, 64), np.float16)] * 3
    for target, choices in ("sm_90a", {0, 1}), ("sm_80", {0}):
        assert {each["tensor_maps"] for each in kernel.using(target=target).offline_call(*specs).configs()} == choices
