from types import SimpleNamespace

import numpy as np
import pytest

import warpyard.arrange.language as ntl
from warpyard import launcher
from warpyard.arrange import Tensor, make
from warpyard.core import ArgumentError

LENGTHS = [3, 0, 9, 4]


def nested(values, offsets):
    values, offsets = launcher.to_device(values), launcher.to_device(np.array(offsets))
    return SimpleNamespace(values=lambda: values, offsets=lambda: offsets)


def copy(x, out):
    out = x


def in_tiles(*tensors):
    return tuple(tensor.tile((1, 4, 2)) for tensor in tensors)


@pytest.mark.parametrize("jagged_dim", [1, 2])
def test_torch_nested_tensors_are_padded_and_filled(jagged_dim):
    torch = pytest.importorskip("torch")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    values = torch.arange(48.0, device=device).view(16, 3)
    offsets = torch.tensor(np.cumsum([0, *LENGTHS]), device=device)
    expected = torch.full((4, 9, 3), -1.0, device=device)
    for batch, sequence in enumerate(values.split(LENGTHS)):
        expected[batch, : len(sequence)] = sequence
    if jagged_dim == 2:
        values, expected = values.T.contiguous(), expected.transpose(1, 2)

    padded, back = torch.zeros_like(expected), torch.zeros_like(values)
    x, out = (torch.nested.nested_tensor_from_jagged(each, offsets, jagged_dim=jagged_dim) for each in (values, back))
    make(in_tiles, copy, (Tensor(3, jagged_dim=jagged_dim, other=-1), Tensor(3)))(x, padded)
    make(in_tiles, copy, (Tensor(3), Tensor(3, jagged_dim=jagged_dim)))(padded, out)
    assert torch.equal(padded, expected) and torch.equal(back, values)


def test_each_program_sees_the_length_of_its_own_sequence():
    def arrangement(x, out):
        rows = x.tile((1, 4)).tile((1, -1))
        rows.dtype = rows.dtype.squeeze(0)
        return rows, out

    def application(x, out):
        out = 1000 * x.source.shape[1]
        for c in range(x.shape[0]):
            out += ntl.sum(x[c])

    values, out = np.arange(16, dtype=np.int32), launcher.zeros(4, "int32")
    make(arrangement, application, (Tensor(2, jagged_dim=1), Tensor(1)))(nested(values, np.cumsum([0, *LENGTHS])), out)
    assert out.numpy().tolist() == [3003, 0, 9063, 4054]


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, -1:],
        lambda x: x[:, :-1],
        lambda x: x[:, 1:-1:2],
        lambda x: x[:, ::-1],
        lambda x: x[:, ::-2][:, :-1],
        lambda x: x.pad(((0, 0), (2, -1))),
        lambda x: x.pad(((0, 0), (0, 2)))[:, ::-1],
    ],
)
@pytest.mark.parametrize("tiling", [{}, {"floor_mode": True}, {"strides": (1, 1)}], ids=str)
def test_the_end_of_a_sequence_is_its_own(view, tiling):
    def application(x, seen, places):
        seen, places = x, x.offsets(1)[None, :]

    values, starts = np.arange(16, dtype=np.int32), np.cumsum([0, *LENGTHS])
    alone = [view(Tensor(shape=(1, length))).tile((1, 2), **tiling).eval().reshape(-1) for length in LENGTHS]
    expected = np.full((4, max(map(len, alone))), -1)
    for row, positions in zip(expected, alone, strict=True):
        row[: len(positions)] = positions
    tensors = view(Tensor(2, jagged_dim=1, other=-1)).tile((1, 2), **tiling), *(Tensor(2).tile((1, 2)) for _ in "sp")
    seen, places = (launcher.zeros(expected.shape, "int32") for _ in "sp")
    make(lambda *same: same, application, tensors)(nested(values, starts), seen, places)
    np.testing.assert_array_equal(seen.numpy(), np.where(expected < 0, -1, expected + starts[:-1, None]))
    np.testing.assert_array_equal(places.numpy()[expected >= 0], expected[expected >= 0])


@pytest.mark.parametrize("offsets, words", [(None, "nested tensor"), ([0, 5, 3], "fall"), ([0, 17], "outside")])
def test_refusals(offsets, words):
    kernel, values = make(in_tiles, copy, (Tensor(3, jagged_dim=1), Tensor(3))), np.zeros((16, 2), np.float32)
    with pytest.raises(ArgumentError, match=words):
        kernel(nested(values, offsets) if offsets else launcher.zeros((2, 8, 2)), launcher.zeros((2, 8, 2)))
