"""Kernels in the manner of operator libraries: torch tensors, `premake` functions and arrangements shared by many."""

import copy
import functools

import pytest

import warpyard.arrange.language as ntl
from warpyard.arrange import Symbol, Tensor, block_size, make
from warpyard.arrange.catalogue.matrices import matmul

torch = pytest.importorskip("torch")
F = torch.nn.functional
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(DEVICE)


def along(*tensors, dim, width):
    def one(tensor):
        kept = [at for at in range(tensor.ndim) if at != dim % tensor.ndim]
        ones, squeezed = (1,) * len(kept), tuple(range(len(kept)))
        rows = tensor.permute((*kept, dim)).flatten(start_dim=-1).tile((*ones, width)).tile((*ones, -1))
        rows.dtype = rows.dtype.squeeze(squeezed)
        rows.dtype.dtype = rows.dtype.dtype.squeeze(squeezed)
        return rows

    return tuple(one(tensor) if tensor.ndim else tensor for tensor in tensors)


def widened(value, element):
    wide = ntl.float32 if element in (ntl.float16, ntl.bfloat16) else element
    return ntl.cast(value, wide)


def normalise(x, weight, eps, out):
    element = out.dtype.dtype
    total = widened(0, element)
    for i in range(x.shape[0]):
        total += ntl.sum(ntl.abs(widened(x[i], element)))
    for i in range(x.shape[0]):
        out[i] = x[i] / (total + eps) * weight[i]


@pytest.mark.parametrize("shape, dim, element", [((70,), 0, "float64"), ((2, 37, 3), -2, "bfloat16")])
def test_a_reduction_along_any_dimension(shape, dim, element):
    element = getattr(torch, element)
    x, weight = normal(*shape).to(element), normal(shape[-1]).to(element).expand(shape)
    array = functools.partial(Tensor, len(shape), dtype=element, other=0, shape_options={"constexpr": True})
    tensors, out = (array(), array(), Tensor(0, dtype=int), array()), torch.empty_like(x)
    make(functools.partial(along, dim=dim, width=block_size()), normalise, tensors, max_num_configs=1)(
        x, weight, 1, out
    )
    expected = x.double() / (x.double().abs().sum(dim, keepdim=True) + 1) * weight
    torch.testing.assert_close(out, expected.to(element))


def test_a_convolution_with_symbolic_settings_and_a_bias():
    stride, padding, gap = (Symbol(name, constexpr=True) for name in ("stride", "padding", "gap"))

    def arrangement(images, filters, bias, out):
        padded = images.pad(((0, 0), (0, 0), (padding, padding), (padding, padding)))
        windows = padded.tile((1, *filters.shape[1:]), (-1, -1, stride, stride), (1, 1, gap, gap), floor_mode=True)
        windows = windows.squeeze(1).ravel().flatten(end_dim=3).flatten(start_dim=1)
        bias = bias[None, :, None, None].expand((out.shape[0], -1, *out.shape[2:]))
        bias, out = (each.permute((0, 2, 3, 1)).flatten(end_dim=-1).tile((32, 16)) for each in (bias, out))
        rows = windows.tile((32, 16)).tile((1, -1)).expand((-1, copy.deepcopy(out).shape[1]))
        columns = filters.flatten(1).permute((1, 0)).tile((16, 16)).tile((-1, 1)).expand((out.shape[0], -1))
        rows.dtype, columns.dtype = rows.dtype.squeeze(0), columns.dtype.squeeze(1)
        return rows, columns, bias, out

    def application(images, filters, bias, out):
        product = ntl.zeros(out.shape, dtype=ntl.float32)
        matmul(images, filters, product)
        out = product + bias

    images, filters, bias = normal(2, 3, 11, 9).half(), normal(18, 3, 3, 2).half(), normal(18)
    kernel = make(arrangement, application, (Tensor(4), Tensor(4), Tensor(1), Tensor(4)), max_num_configs=1)
    for settings in {"stride": 2, "padding": 1, "gap": 2}, {"stride": 1, "padding": 0, "gap": 1}:
        expected = F.conv2d(images.double(), filters.double(), bias.double(), *settings.values()).float()
        out = torch.empty_like(expected)
        kernel(images, filters, bias, out, **settings)
        torch.testing.assert_close(out, expected)


def test_a_middle_level_whose_size_is_a_ratio_of_sizes():
    def arrangement(queries, keys, out):
        def groups(heads):
            grouped = heads.tile((1, -1)).tile((queries.shape[0] // keys.shape[0], 1))
            grouped.dtype = grouped.dtype.squeeze(1)
            return grouped

        return groups(queries), keys.tile((1, -1)), groups(out)

    def application(queries, keys, out):
        for i in range(queries.shape[0]):
            out[i] = queries[i] * keys

    tensors = [Tensor(2) for _ in range(3)]
    for tensor in tensors:
        tensor.shape = tensor.shape[:-1] + (5,)
    queries, keys, out = normal(6, 5), normal(2, 5), torch.empty(6, 5, device=DEVICE)
    make(arrangement, application, tensors)(queries, keys, out)
    assert torch.equal(out, queries * keys.repeat_interleave(3, 0))


def test_random_numbers_follow_the_element_and_not_the_tiles():
    def dropout(x, p, seed, kept):
        kept = ntl.rand(seed, x.offsets()) > p

    masks, x = [], normal(20, 30)
    for size in 64, 256:
        x_blocks, kept_blocks = (Tensor(2).flatten().tile((size,)) for _ in range(2))
        masks.append(torch.empty(x.shape, dtype=torch.bool, device=DEVICE))
        make(lambda *same: same, dropout, (x_blocks, Tensor(0), Tensor(0), kept_blocks))(x, 0.25, 2**40, masks[-1])
    assert torch.equal(*masks) and 0.68 < masks[0].float().mean() < 0.82


def test_a_median_by_sorting_a_padded_row():
    def median(x, values, places):
        middle = ntl.gather(ntl.sort(x), ntl.full((1, 1), (x.shape[1] - 1) // 2, ntl.int32), 1)
        values, places = middle, ntl.argmax((x == middle).to(ntl.int32), 1, keep_dims=True)

    x = normal(4, 11)
    values, places = x.new_empty(4, 1), x.new_empty(4, 1, dtype=torch.int64)
    tensors = Tensor(2, other=float("inf")), Tensor(2), Tensor(2)
    make(lambda *all_three: [each.tile((1, -1)) for each in all_three], median, tensors)(x, values, places)
    assert all(map(torch.equal, (values, places), x.median(1, keepdim=True)))


def in_eights(*tensors):
    return tuple(tensor.tile((8,)) for tensor in tensors)


@pytest.mark.parametrize("values", [[0.0, 0.5, -0.0, 2.0, float("nan")], [0, 256, 2, -1], [True, False]])
def test_a_number_stored_as_a_bool_is_its_truth(values):
    def truth(x, out):
        out = x  # noqa: F841

    x = torch.tensor(values, device=DEVICE)
    out = torch.empty_like(x, dtype=torch.bool)
    make(in_eights, truth, (Tensor(1), Tensor(1)))(x, out)
    assert out.view(torch.uint8).tolist() == [int(bool(value)) for value in values]


def test_tanh_is_in_the_language():
    def squash(x):
        x = ntl.tanh(x)

    x = normal(11)
    expected = x.tanh()
    make(in_eights, squash, (Tensor(1),))(x)
    torch.testing.assert_close(x, expected)
