"""Random chains of meta-operations: the kernel, `eval` and a NumPy model that moves real data must all agree."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard import launcher
from warpyard.arrange import Tensor, make

MASKED = -1
pytestmark = pytest.mark.emulator


class Model:
    """The positions themselves, with one NumPy axis for each dimension of each level."""

    def __init__(self, shape):
        self.data, self.ranks = np.arange(math.prod(shape)).reshape(shape), [len(shape)]

    def gather(self, axis, picks):
        picks, size = np.asarray(picks, int), self.data.shape[axis]
        widths = [(0, int(at == axis)) for at in range(self.data.ndim)]
        padded = np.pad(self.data, widths, constant_values=MASKED)
        self.data = padded.take(np.where((picks >= 0) & (picks < size), picks, size), axis)

    def apply(self, depth, name, *args):
        first, rank = sum(self.ranks[:depth]), self.ranks[depth]
        shape = self.data.shape[first : first + rank]
        order = list(range(self.data.ndim))
        if name == "tile":
            *settings, floor_mode = args
            for dim, (n, size, stride, gap) in reversed(list(enumerate(zip(shape, *settings, strict=True)))):
                size = n if size == -1 else size
                stride = size if stride == -1 else stride
                count = (math.floor if floor_mode else math.ceil)((n - gap * (size - 1) - 1) / stride) + 1
                self.gather(first + dim, np.add.outer(np.arange(max(count, 0)) * stride, np.arange(size) * gap))
            pairs = list(range(first, first + 2 * rank))
            self.data = np.moveaxis(self.data, pairs[::2] + pairs[1::2], pairs)
            self.ranks.insert(depth, rank)
        elif name == "permute":
            self.data = self.data.transpose(order[:first] + [first + dim for dim in args[0]] + order[first + rank :])
        elif name == "flatten":
            start, end = first + args[0], first + args[1]
            whole = self.data.shape
            self.data = self.data.reshape(*whole[:start], math.prod(whole[start:end]), *whole[end:])
            self.ranks[depth] -= end - start - 1
        elif name == "unsqueeze":
            self.data = np.expand_dims(self.data, first + args[0])
            self.ranks[depth] += 1
        elif name == "squeeze":
            self.data = self.data.squeeze(first + args[0])
            self.ranks[depth] -= 1
        elif name == "ravel":
            self.ranks[depth:] = [sum(self.ranks[depth:])]
        else:
            for dim, (n, entry) in enumerate(zip(shape, args[0], strict=True)):
                if name == "expand" and entry != -1:
                    self.data = self.data.repeat(entry, first + dim)
                elif name == "pad":
                    self.gather(first + dim, range(-entry[0], n + entry[1]))
                elif name == "__getitem__":
                    self.gather(first + dim, range(n)[entry])


def operations(shape, may_tile):
    rank = len(shape)

    def each(entry):
        return st.tuples(*map(entry, shape))

    def slices(n):
        return st.builds(slice, st.none() | st.integers(-n, n - 1), st.none(), st.sampled_from([1, 2, 3, -1, -2]))

    sizes = each(lambda n: st.sampled_from([-1, 1, 2, 3, 4, 16]))
    options = [
        st.tuples(st.just("pad"), each(lambda n: st.tuples(st.sampled_from([0, -1, 1, 2, 4]), st.integers(-1, 2)))),
        st.tuples(st.just("__getitem__"), each(slices)),
        st.tuples(st.just("permute"), st.permutations(range(rank))),
        st.tuples(st.just("unsqueeze"), st.integers(0, rank)),
        st.just(("ravel",)),
    ]
    if rank > 1:
        ranges = [(start, end) for start in range(rank) for end in range(start + 2, rank + 1)]
        options += [st.sampled_from(ranges).map(lambda ends: ("flatten", *ends))] * 2
    if may_tile:
        strides, gaps = each(lambda n: st.sampled_from([-1, -1, 1, 2, 3])), each(lambda n: st.sampled_from([1, 1, 2]))
        options += [st.tuples(st.just("tile"), sizes, strides, gaps, st.booleans())] * 3
    if 1 in shape:
        options.append(st.tuples(st.just("expand"), each(lambda n: st.integers(1, 3) if n == 1 else st.just(-1))))
    if 1 in shape and rank > 1:
        options.append(st.tuples(st.just("squeeze"), st.sampled_from([d for d in range(rank) if shape[d] == 1])))
    return st.sampled_from(options).flatmap(lambda option: option)


def small(shape):
    return math.prod(shape) <= 2048


@st.composite
def chains(draw):
    shape = tuple(
        draw(st.lists(st.integers(1, 8) | st.sampled_from([4, 16, 32]), min_size=1, max_size=3).filter(small))
    )
    model, chain = Model(shape), []
    for _ in range(draw(st.integers(2, 7))):
        depth = draw(st.integers(0, len(model.ranks) - 1))
        first = sum(model.ranks[:depth])
        level = model.data.shape[first : first + model.ranks[depth]]
        step = (depth, *draw(operations(level, len(model.ranks) < 3 and model.data.ndim + len(level) <= 8)))
        before = model.data, list(model.ranks)
        model.apply(*step)
        if 0 < model.data.size <= 4000:
            chain.append(step)
        else:
            model.data, model.ranks = before
    return shape, chain, model


def follow(tensor, chain):
    for depth, name, *args in chain:
        changed = getattr(tensor.levels()[depth], name)(*args)
        if depth:
            tensor.levels()[depth - 1].dtype = changed
        else:
            tensor = changed
    return tensor


def mirror(model):
    """A dense tensor with the model's levels, made with nothing but whole tiles and squeezes."""
    tensor, rank = Tensor(model.data.ndim), model.data.ndim
    for depth, count in enumerate(model.ranks[:-1]):
        inner = model.data.shape[model.data.ndim - rank + count :]
        chain = [(depth, "tile", (1,) * count + inner), (depth, "squeeze", range(count, rank))]
        tensor = follow(tensor, [*chain, (depth + 1, "squeeze", range(count))])
        rank -= count
    return tensor


def copy_tile(x, out):
    out = x


def copy_tiles(x, out):
    for i in range(x.shape[0]):
        out[i] = x[i]


def scatter_tile(x, values):
    x = values


def scatter_tiles(x, values):
    for i in range(x.shape[0]):
        x[i] = values[i]


def strided(data, layout):
    """The same values with other strides, within a larger array."""
    if layout == "contiguous":
        return data.copy()
    view = np.full([2 * n + 1 for n in data.shape][:: -1 if layout == "transposed" else 1], -7, data.dtype)
    view = view.T if layout == "transposed" else view
    view = view[tuple(slice(n, 0, -1) if layout == "reversed" else slice(1, n + 1) for n in data.shape)]
    view[...] = data
    return view


def check_kernel(drawn, layout, fixed, general):
    shape, chain, model = drawn
    tensors = follow(Tensor(shape=shape if fixed else [None] * len(shape), other=MASKED), chain), mirror(model)
    nested = len(model.ranks) == 3
    for tensor in tensors if nested else ():
        tensor.dtype = tensor.dtype.flatten()

    def run(application, *args):
        kernel = make(lambda *same: same, application, tensors, num_warps=1)
        call = kernel.call(*args)
        (variant,) = call.builds.one(
            call.general if general else call.specialisation, call.space.default_config(), call.target
        )
        call.launch(variant)

    positions = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    out = np.full(model.data.shape, -5, np.int32)
    run(copy_tiles if nested else copy_tile, strided(positions, layout), out)
    np.testing.assert_array_equal(out, model.data)

    # Stored back, each live lane writes its own position, and a masked lane must write nothing.
    target = strided(np.full(shape, -5, np.int32), layout)
    run(scatter_tiles if nested else scatter_tile, target, out)
    np.testing.assert_array_equal(target, np.where(np.isin(positions, model.data), positions, -5))
    assert target.base is None or not (target.base == MASKED).any()


@settings(max_examples=200)
@given(chains())
def test_eval_equals_the_model(drawn):
    shape, chain, model = drawn
    source = Tensor(len(shape))
    np.testing.assert_array_equal(follow(Tensor(shape=shape), chain).eval(), model.data, strict=True)
    np.testing.assert_array_equal(follow(source, chain).eval({source: Tensor(shape=shape)}), model.data, strict=True)


LAYOUTS = st.sampled_from(["contiguous", "contiguous", "padded", "transposed", "reversed"])


@pytest.mark.parametrize("examples", [40, pytest.param(1000, marks=[pytest.mark.full, pytest.mark.timeout(1800)])])
def test_kernels_equal_the_model(examples):
    settings(max_examples=examples)(given(chains(), LAYOUTS, st.booleans(), st.booleans())(check_kernel))()


@settings(max_examples=12)
@given(st.data())
def test_a_built_kernel_is_right_for_any_other_arguments(data):
    """Its promises were made about one example. For others the guards must choose a variant that keeps them."""
    tile = data.draw(st.tuples(st.sampled_from([1, 2, 3]), st.sampled_from([2, 4])))
    chain = data.draw(
        st.sampled_from([[], [(0, "pad", ((0, 0), (0, 4)))], [(0, "flatten", 0, 2), (0, "unsqueeze", 0)]])
    )
    chain = [*chain, (0, "tile", tile, (-1, -1), (1, 1), False)]

    def arguments(shape, layout):
        model = Model(shape)
        for step in chain:
            model.apply(*step)
        positions = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
        return model, strided(positions, layout), np.full(model.data.shape, -5, np.int32)

    model, *example = arguments((6, 8), "contiguous")
    kernel = make(lambda *same: same, copy_tile, (follow(Tensor(2, other=MASKED), chain), mirror(model)))
    for candidate in (kernel, launcher.load(kernel.build(*example))):
        for shape in [(6, 8), *data.draw(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), max_size=3))]:
            model, x, out = arguments(shape, data.draw(LAYOUTS))
            candidate(x, out)
            np.testing.assert_array_equal(out, model.data)
