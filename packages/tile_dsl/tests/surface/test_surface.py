"""Constructing, calling and tuning scripts."""

import runpy

import numpy as np
import pytest

import warpyard.tile_dsl as td
from warpyard import launcher
from warpyard.core import ArgumentError, Config, Record, Scope, WarpyardError
from warpyard.launcher.building.builds import counts
from warpyard.tile_dsl import float16, float32, int32


@td.autotune("dtype,pad", [(float32, [0]), (float16, [0])])
@td.autotune("span", [48, 32, 64])
class Fill(td.Script):
    def __init__(self, span, dtype, pad, scale=1):
        super().__init__()
        if span == 48:
            raise ValueError("pruned")
        self.span, self.dtype, self.scale = span + pad[0], dtype, scale

    def __call__(self, n: int32, source: ~float32, out: ~float32, gain: float32 = 2.0, offset: int = 0):
        self.attrs.warps = 1
        count = td.utils.cdiv(n, self.span)
        self.attrs.blocks = [count]
        x, y = (self.global_view(p, dtype=float32, shape=[n]) for p in (source, out))
        at = [self.blockIdx.x * self.span]
        tile = self.load_global(x, offsets=at, shape=[self.span]).to(self.dtype)
        self.store_global(y, (tile * gain * self.scale + offset).to(float32), offsets=at)


def arrays(n):
    return launcher.to_device(np.arange(n, dtype=np.float32)), launcher.zeros(n, "float32")


def test_equal_arguments_give_the_same_instance():
    assert isinstance(Fill(), td.InstantiatedScript) and not hasattr(Fill(), "span")
    assert Fill() is Fill(scale=1) and Fill() is not Fill(scale=2)


def test_keywords_and_defaults_at_launch():
    x, y = arrays(40)
    Fill(scale=3)(out=y, source=x, n=40)
    np.testing.assert_array_equal(y.numpy(), 6 * np.arange(40))
    Fill(scale=3)(40, x, y, offset=5, gain=1)
    np.testing.assert_array_equal(y.numpy(), 3 * np.arange(40) + 5)


def test_a_cost_model_chooses_unless_wisdom_has_the_very_size():
    class Modelled(Fill):
        tuning_on_first_call, tuning_sizes = False, ("n",)

        @staticmethod
        def tuning_records(_):
            device = launcher.devices.named(None, None)
            return [Record(Config(dtype="float32", pad="(0)", span=32), (70, 1, 1), 1.0, device.name, device.target)]

        def tuning_cost(self, n, device):
            return abs(n - self.span) + device["WARP_SIZE"] * (self.dtype is float32)

    chosen = [Modelled().variant(n, *arrays(n)).config for n in (40, 49, 69, 70)]
    assert [(c["span"], c["dtype"]) for c in chosen] == [(32, "float16"), *[(64, "float16")] * 2, (32, "float32")]


def test_schedules_that_raise_are_dropped_and_the_rest_can_be_tuned():
    x, y = arrays(40)
    built = Fill().compile(40, x, y)
    assert {(c["dtype"], c["span"]) for c in built.valid_programs} == {
        (d, s) for d in ("float32", "float16") for s in (32, 64)
    }
    assert len(built.compiled_programs) == 4
    assert Fill().tune(40, x, y)[0].config in built.valid_programs


def test_only_constants_and_new_kinds_of_divisibility_compile_again():
    kernel = Fill(scale=7).using(config={"span": 32})

    def builds(n, **named):
        before = counts.total()
        kernel(n, *arrays(n), **named)
        return counts.total() - before

    assert [builds(33), builds(35), builds(99, gain=3.0), builds(33, offset=1), builds(48), builds(80)] == [
        1,
        0,
        0,
        1,
        1,
        0,
    ]


def test_integers_are_tuned_by_bucket():
    size = Fill().offline_call(1, *arrays(1)).specialisation.problem_size[0]
    buckets = {3: 3, 5: 6, 7: 8, 9: 12, 100: 128, 4096: 4096, 4097: 6144}
    assert {n: size.evaluate(Scope(arguments={"n": n})) for n in buckets} == buckets


def test_the_signature_says_what_is_read_and_written(load):
    assert [argument.access for argument in Fill().offline_call(1, *arrays(1)).signature[1:3]] == ["r", "w"]
    text = """
        @td.autotune("writes", [False, True])
        class Kernel(td.Script):
            def __init__(self, writes):
                self.writes = writes

            def __call__(self, p: ~float32, q: ~float32):
                self.attrs.warps, self.attrs.blocks = 1, 1
                view = self.global_view(p + 1, dtype=float32, shape=[1])
                if self.writes:
                    view[0] = 1.0
    """
    kernel = load(text)["Kernel"]()
    assert [argument.access for argument in kernel.offline_call(*arrays(2)).signature] == ["rw", "r"]
    assert len(kernel.compile(*arrays(2)).valid_programs) == 2


def test_debug_schedule_replaces_the_space_and_subclasses_inherit_it():
    class Inherits(Fill):
        pass

    class Fixed(Fill):
        debug_schedule = {"span": 16, "dtype": float32, "pad": [16]}

    assert Inherits().source.space.size == 6
    x, y = arrays(40)
    assert len(Fixed().compile(40, x, y).valid_programs) == 1
    Fixed()(40, x, y)
    np.testing.assert_array_equal(y.numpy(), 2 * np.arange(40))


@pytest.mark.emulator
def test_debug_block_prints_each_result(capfd):
    class Loud(Fill):
        debug_schedule = {"span": 2, "dtype": float32, "pad": [0]}
        debug_block = (1, 0, 0)

    Loud()(6, *arrays(6))
    printed = capfd.readouterr().out
    assert "2.000  3.000" in printed and "4.000  6.000" in printed and "5.000" not in printed


@pytest.mark.parametrize(
    ("attempt", "kind", "reason"),
    [
        (lambda: Fill(span=32), ValueError, "span is tuned"),
        (lambda: Fill(width=3), TypeError, "width"),
        (lambda: td.autotune("span", [1])(Fill), RuntimeError, "tuned twice"),
        (lambda: td.autotune("a, b", [(1, 2), 3]), TypeError, "sequence of 2"),
        (lambda: Fill()(4), ValueError, "takes 5 arguments"),
        (lambda: Fill()(4, launcher.zeros(4, "float16"), arrays(4)[1]), ValueError, "source"),
        (lambda: Fill()(4, *arrays(4), offset=0.5), ValueError, "offset must be a Python int"),
        (lambda: Fill()(2**31, *arrays(4)), ValueError, "int32"),
        (lambda: Fill().using(grid=3), ValueError, "self.attrs"),
    ],
)
def test_misuse(attempt, kind, reason):
    with pytest.raises(kind, match=reason) as caught:
        attempt()
    assert isinstance(caught.value, WarpyardError)


@pytest.mark.parametrize("parameters", ["n", "n: list", "*n: int", "*, n: int", "n: int4b", "n: 'unknown'"])
def test_bad_parameters_are_refused_at_construction(script, parameters):
    with pytest.raises(ArgumentError, match=r"script_\d+.py:8: Kernel.__call__"):
        script(parameters, "pass")


def test_an_assumption_is_checked_at_launch(script):
    kernel = script("n: int32, m: int32", "self.assume(n % 3 == 0 and m % 2 == 0)")
    kernel(9, 4)
    with pytest.raises(ArgumentError, match="assumes that n is a multiple of 3"):
        kernel(10, 4)


@pytest.mark.emulator
def test_an_array_with_gaps_needs_a_view_with_strides(script):
    x = np.zeros(8, np.int32)
    with pytest.raises(ArgumentError, match="contiguous"):
        script("p: ~int32", "self.global_view(p, dtype=int32, shape=[4])[:] = 1")(x[::2])
    script("p: ~int32", "self.global_view(p, dtype=int32, shape=[4], strides=[2])[:] = 1")(x[::2])
    assert x.tolist() == [1, 0] * 4


def test_scalar_parameters_of_every_kind(script, run):
    body = """
        out = self.global_view(p, dtype=float64, shape=[7])
        for at, value in enumerate([a, b, c, d, e, f, len(g)]):
            out[at] = value
    """
    kernel = script("a: int8, b: uint64, c: float16, d: bfloat16, e: float64, f: boolean, g: str, p: ~float64", body)
    out = np.zeros(7)
    run(kernel, -3, 2**63, 0.5, -1.5, 0.1, True, 'a "b"', out)
    assert out.tolist() == [-3, 2**63, 0.5, -1.5, 0.1, 1, 5]


def test_names_paths_and_line_endings_stay_text(tmp_path, run):
    text = """\
from __future__ import annotations
import warpyard.tile_dsl as td

class Größe(td.Script):
    def __call__(self, double: td.int32, größe: ~td.int32):
        self.attrs.warps, self.attrs.blocks = 1, 1
        threadIdx = double + 1  # */ #error \\
        self.global_view(größe, dtype=td.int32, shape=[1])[0] = threadIdx
"""
    path = tmp_path / 'my "é" kernel\\.py'
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    out = np.zeros(1, np.int32)
    run(runpy.run_path(str(path))["Größe"](), 4, out)
    assert out[0] == 5


def test_dump_ir_keeps_the_generated_source(script, tmp_path, monkeypatch):
    monkeypatch.setenv("WARPYARD_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TILUS_DUMP_IR", "1")
    script("n: int32", "my_total = n + 1")(1)
    (source,) = tmp_path.glob("programs/*/module/source.cu")
    assert "my_total = n + 1" in source.read_text() and "int my_total_" in source.read_text()


def test_an_edit_that_leaves_the_bytecode_as_it_was_is_still_seen(tmp_path, run):
    text = """\
import warpyard.tile_dsl as td

class Kernel(td.Script):
    def __call__(self, p: ~td.int32):
        self.attrs.warps, self.attrs.blocks = 1, 1
        value: td.{} = 200
        self.global_view(p, dtype=td.int32, shape=[1])[0] = value + value
"""
    path, out = tmp_path / "edited.py", np.zeros(1, np.int32)
    for dtype, expected in (("int32", 400), ("uint8", 144)):
        path.write_text(text.format(dtype) + "#" * expected)
        run(runpy.run_path(str(path))["Kernel"](), out)
        assert out[0] == expected
