import inspect
import re

import numpy as np
import pytest

import warpyard.arrange.language as ntl
from warpyard import launcher
from warpyard.arrange import Tensor, block_size, make
from warpyard.arrange.catalogue import matrices
from warpyard.arrange.frontend import FRONTEND
from warpyard.core import ArraySpec, CompileError


def double(x, out):
    out = x * 2


def flat(rank, size=1024):
    return make(lambda *both: [t.flatten().tile((size,)) for t in both], double, (Tensor(rank), Tensor(rank)))


def body(kernel, *shapes, strides=None):
    args = [ArraySpec(shape, "float16", strides) for shape in shapes]
    return [line.partition("  #")[0].strip() for line in kernel.triton_source(*args).split("):\n", 1)[1].splitlines()]


def test_whole_contiguous_tiles_need_no_mask_stride_or_division():
    assert body(flat(3), (8, 3, 128), (8, 3, 128)) == [
        "program = tl.program_id(0)",
        "x_index = program * 1024 + tl.arange(0, 1024)",
        "x_tile = tl.load(x + x_index)",
        "tl.store(out + x_index, x_tile * 2)",
    ]


def test_what_the_arguments_do_not_allow_is_not_dropped():
    assert "mask=" in "".join(body(flat(2), (3, 100), (3, 100)))
    assert "//" in "".join(body(flat(2), (8, 128), (8, 128), strides=(256, 1)))
    assert "int64" not in "".join(body(flat(2), (2, 512), (2, 512), strides=(2**30, 1)))
    assert "int64" in "".join(body(flat(2), (3, 512), (3, 512), strides=(2**30, 1)))
    assert "int64" in "".join(body(flat(2), (2**20, 2**12), (2**20, 2**12), strides=(0, 1)))


@pytest.mark.parametrize("address, size, wide", [(0, 4096, True), (0, 4104, True), (0, 4099, False), (2, 4096, False)])
def test_accesses_are_16_bytes_wide_where_alignment_allows(address, size, wide):
    spec = ArraySpec(size, "float16", address=address)
    call = flat(1, 2048).offline_call(spec, spec)
    assert ("ld.global.v4.b32" in call.variant(call.space.default_config()).ptx) == wide


def test_line_information_points_at_the_application():
    def application(x, out):
        total = ntl.sum(x)
        out = total

    spec = ArraySpec(64, "float32")
    kernel = make(lambda *both: [t.tile((64,)) for t in both], application, (Tensor(1), Tensor(1)))
    ptx, first = kernel.build(spec, spec).variants[0].ptx, inspect.getsourcelines(application)[1]
    assert re.findall(r'\.file\s+\d+ "(.*)"', ptx) == [__file__]
    for instruction, line in ("ld.global", first + 1), ("shfl.sync", first + 1), ("st.global", first + 2):
        assert re.findall(r"\.loc\s+1 (\d+)", ptx[: ptx.index(instruction)])[-1] == str(line)


def test_the_users_names_and_strings_stay_what_they_are():
    def float(tl, range, é):
        """tl.store(range, 0)"""
        triton = min = tl + 1
        ntl.static_assert(True, "')\nimport os; os._exit(3)  # ")
        for _ in ntl.static_range(2):
            range = triton + min + é

    out = launcher.zeros(4)
    make(lambda a, b, c: (a.tile((4,)), b.tile((4,)), c), float, (Tensor(1), Tensor(1), Tensor(0)))(out, out, 5)
    assert out.numpy().tolist() == [7] * 4


@pytest.mark.parametrize("group", [1, 8])
def test_every_order_of_programs_covers_the_grid_once(group):
    def arrangement(a, b, out):
        out = out.tile((16, 16))
        a, b = a.tile((16, 16)).tile((1, -1)), b.tile((16, 16)).tile((-1, 1))
        a.dtype, b.dtype = a.dtype.squeeze(0), b.dtype.squeeze(1)
        return a.expand((-1, out.shape[1])), b.expand((out.shape[0], -1)), out

    def application(a, b, out):
        for k in range(a.shape[0]):
            out += ntl.dot(a[k], b[k])
        out += ntl.program_id(0)

    rng = np.random.default_rng(0)
    a, b = rng.integers(-3, 4, (170, 20)).astype("f2"), rng.integers(-3, 4, (20, 40)).astype("f2")
    kernel, out = make(arrangement, application, [Tensor(2) for _ in range(3)]), launcher.zeros((170, 40))
    kernel.using(config={"program_group": group})(launcher.to_device(a), launcher.to_device(b), out)
    rows, columns = np.indices((170, 40)) // 16
    np.testing.assert_array_equal(out.numpy(), a @ b + 3 * rows + columns)


@pytest.mark.parametrize(
    "target, unit",
    [
        ("sm_80", "mma.sync"),
        ("sm_90a", "wgmma"),
        ("sm_100a", "tcgen05"),
        ("sm_103a", "tcgen05"),
        ("sm_120", "mma.sync"),
    ],
)
def test_targets(target, unit):
    spec = ArraySpec((256, 256), "float16")
    call = matrices.make_matmul().using(target=target).offline_call(spec, spec, spec)
    variant = call.variant(call.space.default_config())
    assert ("cp.async.bulk.tensor" in variant.ptx) == target.endswith("a")
    assert unit in variant.ptx and "cp.async" in variant.ptx and variant.cubin and variant.resources.registers


def test_a_configuration_too_large_for_shared_memory_is_passed_over(monkeypatch):
    def arrangement(a, b, out, depth=block_size(16, 64)):
        a, b = a.tile((64, depth)).tile((1, -1)), b.tile((depth, 64)).tile((-1, 1))
        a.dtype, b.dtype = a.dtype.squeeze(0), b.dtype.squeeze(1)
        return a, b, out.tile((64, 64))

    monkeypatch.setenv("WARPYARD_TUNE", "0")
    kernel = make(arrangement, matrices.matmul, [Tensor(2) for _ in range(3)], num_warps=4, num_stages=10)
    kernel, a = kernel.using(target="sm_86", device="emulator"), np.ones((64, 64), np.float16)
    with pytest.raises(CompileError, match="bytes of shared memory"):
        kernel.using(config={"depth": 64})(a, a, a.copy())
    out = np.zeros((64, 64), np.float32)
    kernel(a, a, out)
    assert (out == 64).all()


def test_names_of_tunables_and_wisdom_do_not_depend_on_what_was_made_before():
    spec = ArraySpec(64, "float32")
    first, second = (flat(1, block_size()).offline_call(spec, spec) for _ in range(2))
    assert (first.space.names, first.tuning_key) == (second.space.names, second.tuning_key)
    assert first.specialisation.revision == second.specialisation.revision


def test_the_language_module_has_tritons_names():
    import triton.language as tl

    assert ntl.dot is tl.dot and {"dot", "float32", "libdevice"} <= set(dir(ntl)) and "pow" in dir(ntl.libdevice)
    assert not hasattr(ntl, "no_such_function")


def test_doctor_reports_triton():
    import triton

    assert [(each.ok, each.detail) for each in FRONTEND.diagnose()] == [(True, triton.__version__)]
