import importlib.util
import linecache
import subprocess
import sys

import numpy as np
import pytest

import warpyard.arrange.language as ntl
from warpyard import arrange, launcher
from warpyard.arrange import Symbol, Tensor, block_size, make
from warpyard.core import ArgumentError, ArraySpec, WarpyardError
from warpyard.launcher.building import builds


def add(x, y, out):
    out = x + y


def copy(x, out):
    out = x


def increment(y):
    y = y + 1


def in_blocks(size):
    return lambda *tensors: tuple(each.tile((size,)) if each.ndim else each for each in tensors)


def vectors(count):
    return [Tensor(1) for _ in range(count)]


def zeros(*shapes):
    return [launcher.zeros(shape) for shape in shapes]


def test_an_update_in_place_happens_once_on_the_call_that_tunes(monkeypatch):
    monkeypatch.setenv("WARPYARD_TUNE", "1")
    kernel, (y,) = make(in_blocks(block_size(32, 128)), increment, vectors(1), num_warps=2), zeros(300)
    before = builds.counts.total()
    kernel(y)
    assert builds.counts.total() - before == 3, "every configuration is tried"
    assert (y.numpy() == 1).all()


@pytest.mark.parametrize("size, sizes", [(2, (8, 3, 8)), (block_size(), (100, 50, 100))])
def test_outermost_levels_must_have_as_many_elements(size, sizes):
    kernel, before = make(in_blocks(size), add, vectors(3)), builds.counts.total()
    with pytest.raises(
        ArgumentError, match=rf"outermost levels.*x is float32\[{sizes[0]}\].* y is float32\[{sizes[1]}\]"
    ):
        kernel(*zeros(*sizes))
    assert builds.counts.total() == before, "nothing is compiled for it"


def test_an_artifact_keeps_the_checks():
    kernel = make(in_blocks(2), add, (Tensor(1), Tensor(1), Tensor(shape=(8,))))
    loaded = launcher.load(kernel.build(*[ArraySpec(8, "float32")] * 3))
    for candidate in (kernel, loaded):
        with pytest.raises(ArgumentError, match=r"outermost levels.*y is float32\[3\]"):
            candidate(*zeros(8, 3, 8))
        with pytest.raises(ArgumentError, match=r"rank 1, but is float32\[8, 2\]"):
            candidate(*zeros((8, 2), 8, 8))
        with pytest.raises(ArgumentError, match=r"declared to have size 8; out is float32\[7\]"):
            candidate(*zeros(8, 8, 7))


def test_an_artifact_that_walks_by_strides_runs_other_strides():
    def walk(x, out):
        at = 0
        for _ in range(x.source.shape[0]):
            out += ntl.load(x.source.data_ptr() + at)
            at += x.source.stride(0)

    kernel = make(lambda x, out: (x.tile((8,)), out), walk, vectors(2))
    loaded = launcher.load(kernel.using(device="emulator").build(ArraySpec(8, "float32"), ArraySpec(1, "float32")))
    out = np.zeros(1, np.float32)
    loaded.using(device="emulator")(np.arange(15, dtype=np.float32)[::3], out)
    assert out.tolist() == [30]


def test_outermost_levels_may_differ_in_rank():
    out = launcher.zeros(24)
    tensors = Tensor(3).tile((1, 1, 4)), Tensor(1).tile((4,))
    tensors[0].dtype = tensors[0].dtype.squeeze((0, 1))
    make(lambda *same: same, copy, tensors)(launcher.to_device(np.arange(24, dtype="f4").reshape(2, 3, 4)), out)
    assert out.numpy().tolist() == list(range(24))


@pytest.mark.parametrize("shape", [(1,), (None,)])
def test_one_element_is_read_by_all_programs_and_written_by_only_one(shape):
    (x, out), one = zeros(4, 4), launcher.to_device(np.float32([3]))
    make(lambda x, y, out: (x.tile((2,)), y, out.tile((2,))), add, (Tensor(1), Tensor(shape=shape), Tensor(1)))(
        x, one, out
    )
    assert out.numpy().tolist() == [3] * 4
    with pytest.raises(ArgumentError, match="outermost levels"):
        make(lambda *same: same, copy, (Tensor(1), Tensor(shape=shape)))(x, one)


def test_an_unarranged_vector_has_one_element_or_one_for_each_program():
    kernel = make(lambda x, y, out: (x.tile((2,)), y, out.tile((2,))), add, vectors(3))
    x, out = zeros(6, 6)
    for candidate in kernel, launcher.load(kernel.build(x, launcher.zeros(3), out)):
        for y, expected in ([1, 2, 3], [1, 1, 2, 2, 3, 3]), ([7], [7] * 6):
            candidate(x, launcher.to_device(np.float32(y)), out)
            assert out.numpy().tolist() == expected
        with pytest.raises(ArgumentError, match="outermost levels"):
            candidate(x, launcher.zeros(2), out)


def test_levels_squeezed_to_no_dimensions():
    whole, nested = Tensor(1).tile((4,)).squeeze(0), Tensor(1).tile((4,)).tile((1,))
    nested.dtype = nested.dtype.squeeze(0)
    kernel, (out,) = make(lambda *same: same, copy, (whole, nested)), zeros(3)
    kernel(launcher.to_device(np.float32([1, 2, 3])), out)
    assert out.numpy().tolist() == [1, 2, 3]
    with pytest.raises(ArgumentError, match="outermost levels"):
        kernel(*zeros(3, 8))


def test_a_shared_symbol_ties_sizes_together():
    n = Symbol("n", constexpr=True)
    kernel = make(in_blocks(-1), copy, (Tensor(shape=(n,)), Tensor(shape=(n,))))
    x, out = launcher.to_device(np.arange(5, dtype="f4")), launcher.zeros(5)
    kernel(x, out, n=5)
    assert out.numpy().tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(ArgumentError, match="dimension 0 of out is declared to have size 5"):
        kernel(x, launcher.zeros(6))
    with pytest.raises(ArgumentError, match="n is 4, but it is size 0 of x"):
        kernel(x, out, 4)


def test_expand_and_squeeze_check_symbolic_sizes():
    def arrangement(x, out):
        return x.expand(out.shape).tile((Symbol("W", constexpr=True),)).squeeze(0).unsqueeze(0), out.tile((4,))

    kernel, out = make(arrangement, copy, vectors(2)), launcher.zeros(3)
    for x, expected in ([7.0], [7, 7, 7]), ([1.0, 2.0, 3.0], [1, 2, 3]):
        kernel(launcher.to_device(np.float32(x)), out, W=4)
        assert out.numpy().tolist() == expected
    with pytest.raises(ArgumentError, match="x: expand needs dimension 0 to have size 1"):
        kernel(launcher.zeros(2), out, W=4)
    with pytest.raises(ArgumentError, match=r"x: squeeze needs dimension 0 to have size 1 \(test_launching.py"):
        kernel(*zeros(3, 3), W=2)


@pytest.mark.parametrize(
    "args, kwargs, words",
    [
        ((4, 4), {}, "without W"),
        ((4, 4), {"W": 4, "V": 1}, "has no argument V"),
        ((4, 4), {"W": 2.0}, "W must be an integer"),
        ((4, 4), {"W": 0}, "tile needs a positive size"),
        ((4, 1.5), {"W": 4}, "out must be an array of rank 1, but is the float 1.5"),
    ],
)
def test_wrong_calls(args, kwargs, words):
    kernel = make(in_blocks(Symbol("W", constexpr=True)), copy, vectors(2))
    with pytest.raises(ArgumentError, match=words):
        kernel(*(launcher.zeros(value) if isinstance(value, int) else value for value in args), **kwargs)


@pytest.mark.parametrize(
    "attempt, words",
    [
        (lambda: make(in_blocks(2), add, vectors(2)), "takes 3 parameters, but the arrangement gives 2"),
        (lambda: make(in_blocks(2), copy, vectors(1) * 2), "x and out come from one Tensor"),
        (lambda: make(in_blocks(Symbol("B")), copy, vectors(2)), "nothing gives B a value"),
        (lambda: make(lambda x, y: x.tile(y.shape), increment, vectors(2)), "does not return"),
        (lambda: make(lambda x: None, increment, vectors(1)), "must return a Tensor"),
        (lambda: make(in_blocks(2), eval("lambda y: y"), vectors(1)), "cannot be found"),
        (lambda: make(in_blocks(2), increment, vectors(1), num_warps=3), "power of two"),
        (lambda: make(in_blocks(2), increment, vectors(1), caller="rocm"), "caller must be"),
        (lambda: make(in_blocks(2), increment, vectors(1), kernel_name="a()"), "identifier"),
        (lambda: make(in_blocks(block_size(33, 63)), increment, vectors(1)), "leave it no value"),
        (lambda: make(in_blocks(block_size() * Symbol("K", constexpr=True)), increment, vectors(1)), "upper_bound"),
    ],
)
def test_wrong_kernels(attempt, words):
    with pytest.raises(WarpyardError, match=words):
        attempt()


def configs(kernel, rank=2):
    return list(kernel.offline_call(ArraySpec((64,) * rank, "float32")).configs())


def test_the_tuning_space():
    def square(y, rows=block_size(), columns=block_size()):
        return y.tile((rows, columns))

    every = configs(make(square, increment, [Tensor(2)], num_warps=8))
    powers = [2**n for n in range(5, 11)]
    fitting = [(rows, columns) for rows in powers for columns in powers if rows * columns <= 32768]
    assert sorted((each["rows"], each["columns"]) for each in every) == fitting
    some = configs(make(square, increment, [Tensor(2)], max_num_configs=3))
    assert sorted((each["rows"], each["columns"]) for each in some) == fitting[::7]
    odd = Symbol("B", meta=True, lower_bound=3, upper_bound=5, power_of_two=False)
    assert len(configs(make(in_blocks(odd), increment, vectors(1), num_warps=(1, 2), num_stages=[2, 3]), 1)) == 12


@pytest.mark.parametrize("size, warps", [(100, 1), (1000, 2), (4096, 4), (4097, 8), (32768, 16)])
def test_warps_follow_the_tile_unless_the_application_makes_larger_blocks(size, warps):
    def pairwise(y):
        y = ntl.sum(y[:, None] < y[None, :], 0)

    for application, expected in (increment, warps), (pairwise, 8):
        assert [each["num_warps"] for each in configs(make(in_blocks(size), application, vectors(1)), 1)] == [expected]


@pytest.mark.parametrize("size, limit", [(block_size(), 1), (block_size(64, 64), None)])
def test_a_single_configuration_runs(size, limit):
    kernel, (y,) = make(in_blocks(size), increment, vectors(1), max_num_configs=limit), zeros(70)
    kernel(y)
    assert len(configs(kernel, 1)) == 1 and (y.numpy() == 1).all()


@pytest.mark.parametrize("element", ["float16", "float32", "float64"])
def test_a_scalar_arrives_intact(element):
    @arrange.jit
    def scale(x: Tensor(1).tile((4,)), alpha: Tensor(0), out: Tensor(1).tile((4,))):
        out = x * alpha

    x, out = np.arange(6).astype(element), launcher.zeros(6, element)
    scale(launcher.to_device(x), 0.125, out)
    np.testing.assert_array_equal(out.numpy(), x / 8)


def test_scalars_take_their_type_from_their_value():
    @arrange.jit(kernel_name="fill")
    def application(out: Tensor(1).tile((2,)), value: Tensor(0)):
        out = value

    out = launcher.zeros(2, "int64")
    for value in (7, -(2**40), True, np.int16(5), 3.0):
        application(out, value)
        assert out.numpy().tolist() == [value] * 2


def test_a_scalar_beyond_float32_is_a_float64():
    @arrange.jit
    def clamp(x: Tensor(1).tile((2,)), high: Tensor(0)):
        x = ntl.minimum(x, high)

    x = launcher.to_device(np.array([1e300, 2]))
    clamp(x, 1e200)
    assert x.numpy().tolist() == [1e200, 2]


@pytest.mark.parametrize("element", [ntl.int32, arrange.int32, ntl.float32], ids=repr)
def test_a_type_may_be_a_constexpr_scalar(element):
    @arrange.jit
    def convert(x: Tensor(1).tile((2,)), element: Tensor(0, constexpr=True)):
        x = ntl.cast(x, element) + (10 if element == x.dtype else 0)

    x = launcher.to_device(np.float32([1.5, -2.5]))
    convert(x, element)
    assert x.numpy().tolist() == ([11.5, 7.5] if element is ntl.float32 else [1, -2])


def test_annotations_kept_as_strings_see_the_enclosing_function():
    def made(configs):  # Also the name of a global.
        @arrange.jit
        def fill(y: "Tensor(1).tile((configs,))"):
            y = y.shape[0]

        return fill

    (y,) = zeros(4)
    made(2)(y)
    assert y.numpy().tolist() == [2] * 4


def test_empty_arrays():
    def total(x, out):
        out = 5.0
        for c in range(x.shape[0]):
            out += ntl.sum(x[c])

    rows = Tensor(2).tile((1, 4)).tile((1, -1))
    rows.dtype = rows.dtype.squeeze(0)
    kernel, out = make(lambda *same: same, total, (rows, Tensor(1))), launcher.zeros(2)
    kernel(*zeros((0, 3), 0))
    kernel(launcher.zeros((2, 0)), out)
    assert out.numpy().tolist() == [5, 5]


PROGRAM = """
from warpyard.arrange import Tensor, make
def helper(value):
    return value + {amount}  # Ajouté.
def application(y):
    y = helper(y)
kernel = make(lambda y: y.tile((4,)), application, [Tensor(1)])
"""


def imported(path):
    spec = importlib.util.spec_from_file_location("program", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_an_edited_helper_is_rebuilt(tmp_path):
    (y,) = zeros(3)
    for amount, total in (1, 1), (20, 21):
        (tmp_path / "program.py").write_text(PROGRAM.format(amount=amount))
        imported(tmp_path / "program.py").kernel(y)
        assert (y.numpy() == total).all()


def test_a_program_saved_on_windows(tmp_path):
    path, (y,) = tmp_path / 'mes "noyaux" é.py', zeros(3)
    path.write_text(PROGRAM.format(amount=2), encoding="utf-8-sig", newline="\r\n")
    imported(path).kernel(y)
    assert (y.numpy() == 2).all()


def test_a_notebook_cell(monkeypatch):
    text, cell, (y,) = PROGRAM.format(amount=4), {}, zeros(3)
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(text), None, text.splitlines(True), "<cell 1>"))
    exec(compile(text, "<cell 1>", "exec"), cell)
    cell["kernel"](y)
    assert (y.numpy() == 4).all()


def test_a_cached_launch_does_not_import_triton(tmp_path):
    launch = "import sys; from warpyard import launcher; y = launcher.zeros(3); kernel(y)\n"
    path = tmp_path / "program.py"
    path.write_text(PROGRAM.format(amount=3) + launch + "print(y.numpy().sum(), 'triton' in sys.modules)")
    outputs = [subprocess.check_output([sys.executable, path], text=True).split() for _ in range(2)]
    assert outputs == [["9.0", "True"], ["9.0", "False"]]


def test_a_tensor_without_data_is_accepted_only_if_unused():
    torch = pytest.importorskip("torch")

    def application(y, bias, biased):
        y += bias if biased else 1

    kernel = make(in_blocks(4), application, (*vectors(2), Tensor(0, constexpr=True)))
    y = torch.zeros(6, device="cuda" if torch.cuda.is_available() else "cpu")
    for _ in range(3):
        kernel(y, torch.empty(1, device="meta"), False)
    assert y.tolist() == [3] * 6
    with pytest.raises(ArgumentError, match="bias is on the meta device"):
        kernel(y, torch.empty(6, device="meta"), True)


@pytest.mark.gpu
def test_rows_with_a_stride_of_2_to_the_30():
    torch = pytest.importorskip("torch")
    x = torch.empty(2**31 + 8, dtype=torch.int8, device="cuda").as_strided((3, 8), (2**30, 1))
    values = torch.arange(24, dtype=torch.int8, device="cuda").view(3, 8)
    x.copy_(values)
    for tile in (1, 8), (4, 8):
        make(lambda y, tile=tile: y.tile(tile), increment, [Tensor(2)])(x)
    assert torch.equal(x, values + 2)


@pytest.mark.emulator
def test_offsets_beyond_32_bits(tmp_path):
    memory = np.memmap(tmp_path / "sparse", np.int8, "w+", shape=2**31 + 8)
    x = np.lib.stride_tricks.as_strided(memory, (3, 8), (2**30, 1))
    x[:] = values = np.arange(24).reshape(3, 8)
    make(lambda y: y.tile((4, 8)), increment, [Tensor(2)])(x)
    np.testing.assert_array_equal(x, values + 1)
