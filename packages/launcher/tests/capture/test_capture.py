import gzip
import hashlib
import json
import shutil

import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import (
    Argument,
    ArtifactError,
    Config,
    Launch,
    Pointer,
    Scalar,
    Space,
    Variant,
    WarpyardError,
    expr,
)
from warpyard.launcher import KernelBuilder, KernelSource, PragmaKernel, WisdomKernel, capture, devices, to_device
from warpyard.launcher.cuda_cpp.expressions import args
from warpyard.launcher.toolchain import compile_cuda
from warpyard.launcher.wisdom import CaptureRule, WisdomSettings, write_wisdom

SOURCE = """#include "step.h"
#pragma kernel tune(threads = 32, 64) problem_size(n) block_size(threads) buffers(x[n], y[n])
#pragma kernel tuning_key("a::step@", T) restriction(threads <= max(n, 64))
template <class T> __global__ void step(int n, const T *x, T *y, float *unused) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += x[i] + STEP;
}
"""


@pytest.fixture
def captures(tmp_path, monkeypatch):
    directory = tmp_path / "my captúres"
    directory.mkdir()
    monkeypatch.setenv("KERNEL_LAUNCHER_CAPTURE_DIR", str(directory))
    monkeypatch.setenv("KERNEL_LAUNCHER_CAPTURE", "other,a::*")
    return directory


@pytest.fixture
def step(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/step.cu").write_text(SOURCE)
    (tmp_path / "src/step.h").write_text("#define STEP 1\n")
    return lambda **options: PragmaKernel("step", tmp_path / "src/step.cu", ["float"], **options)


def run(kernel, n=100, times=1):
    x, y = to_device(np.arange(n + 5, dtype=np.float32)), launcher.zeros(n)
    for _ in range(times):
        kernel(n, x, y, None)
    np.testing.assert_array_equal(y.numpy(), times * np.arange(1, n + 1))


def replay(found):
    arguments = [to_device(value) if isinstance(value, np.ndarray) else value for value in found.arguments()]
    found.kernel()(*arguments)
    return arguments


def test_files_are_kernel_launchers(captures, step):
    run(step(), times=2)
    data = json.loads((captures / "a__step_float_100.json").read_text())
    size, threads = {"operator": "problem_size", "operands": [0]}, {"operator": "parameter", "operands": ["threads"]}
    remainder = {"operator": "!=", "operands": [{"operator": "%", "operands": [size, threads]}, 0]}
    assert (data["key"], data["problem_size"]) == ("a::step@float", [100, 1, 1])
    assert data["config_space"] == {
        "parameters": [{"name": "threads", "values": [32, 64], "priors": [1.0, 1.0], "default": 32}],
        "restrictions": [{"operator": "<=", "operands": [threads, 100]}],
    }
    kernel = data["kernel"]
    assert (kernel["name"], kernel["template_args"], kernel["block_size"]) == ("step", ["float"], [threads, 1, 1])
    assert kernel["grid_size"][0]["operands"] == [{"operator": "/", "operands": [size, threads]}, remainder]
    assert kernel["source"].splitlines()[1].startswith("/*#pragma kernel")
    n, x, y, unused = data["arguments"]
    assert (n["type"], n["data"], x["type"], y["type"]) == ("int", [100, 0, 0, 0], "float const*", "float*")
    assert (unused["kind"], unused["data"]) == ("scalar", [0] * 8)
    assert "reference_file" not in x
    for name, digest, values in [
        (x["file"], x["hash"], range(100)),
        (y["file"], y["hash"], [0] * 100),
        (y["reference_file"], y["reference_hash"], range(1, 101)),
    ]:
        content = np.float32(values).tobytes()
        assert ((captures / name).read_bytes(), digest) == (content, hashlib.sha1(content).hexdigest())
    assert len(list(captures.iterdir())) == 4


def test_a_capture_runs_and_tunes_without_its_sources(captures, step, tmp_path):
    run(step(), n=2000)
    shutil.rmtree(tmp_path / "src")
    moved = captures.rename(tmp_path / "elsewhere")
    assert len(list(moved.glob("*.bin.gz"))) >= 1
    found = capture.load(moved / "a__step_float_2000.json")
    assert list(found.outputs()) == [2]
    np.testing.assert_array_equal(replay(found)[2].numpy(), np.arange(1, 2001))
    np.testing.assert_array_equal(found.outputs()[2], np.arange(1, 2001))


def test_a_capture_by_kernel_launcher_itself(tmp_path):
    def stored(name, values):
        content = np.asarray(values).tobytes()
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
        return name, hashlib.sha1(content).hexdigest()

    (tmp_path / "k.cu").write_text(
        "enum Step : int { back = -1 }; template <class T, int N> "
        "__global__ void k(unsigned long n, const float4 *x, T *y, void *z, Step s) "
        "{ *y = n - s + x->w + N + D + H + !z; }"
    )
    quad, before, after = stored("a.bin.gz", np.float32([0, 0, 0, 20])), stored("b.bin", [0]), stored("c.bin", [54323])
    document = {
        "key": "k",
        "config_space": {"parameters": [{"name": "n", "values": [300], "default": 300}], "restrictions": []},
        "kernel": {
            "file": "k.cu",
            "name": "k",
            "template_args": ["long long", {"operator": "parameter", "operands": ["n"]}],
            "compile_flags": [],
            "defines": {"D": 4000},
            "headers": [{"file": "h.h", "content": "#define H 50000"}],
            "block_size": [1, 1, 1],
            "grid_size": [{"operator": "problem_size", "operands": [0]}, 1, 1],
            "shared_memory": 0,
        },
        "arguments": [
            {"type": "unsigned long", "kind": "scalar", "data": [1, 0, 0, 0, 0, 0, 0, 0]},
            {"type": "float4 const*", "kind": "array", "file": quad[0], "hash": quad[1]},
            {"type": "long long*", "kind": "array", "file": before[0], "hash": before[1]}
            | {"reference_file": after[0], "reference_hash": after[1]},
            {"type": "void*", "kind": "scalar", "data": [0] * 8},
            {"type": "Step", "kind": "scalar", "data": [255] * 4},
        ],
        "problem_size": [1, 1, 1],
    }
    (tmp_path / "k_1.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(document, indent=4).replace("\n", "\r\n").encode())
    found = capture.load(tmp_path / "k_1.json")
    assert replay(found)[2].numpy().tolist() == found.outputs()[2].tolist() == [54323]


def test_rules(captures, step, tmp_path, monkeypatch):
    def captured():
        return [capture.load(path).arguments()[2][0] for path in sorted(captures.glob("*.json"))]

    monkeypatch.setenv("KERNEL_LAUNCHER_CAPTURE_SKIP", "2")
    kernel = step()
    run(kernel, times=4)
    run(kernel, n=101, times=4)
    run(step(), times=4)
    assert captured() == [2]

    environment = {"device_name": devices.named().name}
    write_wisdom(tmp_path, "a::step@float", {"threads": [32, 64]}, [102], [{"threads": 64, "time": 1.0}], environment)
    run(step(settings=WisdomSettings(tmp_path, captures, ["*"])), n=102)
    assert captured() == [2]
    run(step(settings=WisdomSettings(tmp_path, captures, [CaptureRule("*", force=True)])), n=102)
    assert captured() == [2, 0]

    kernel.capture_next_launch(1)
    run(kernel, n=103, times=3)
    assert captured() == [2, 0, 1]


def test_a_failed_capture_still_launches_once(captures, step, capsys):
    captures.rmdir()
    run(step())
    assert "was not captured: there is no directory" in capsys.readouterr().err

    captures.mkdir()
    x = launcher.zeros(1, "int32")
    source = KernelSource("k.cu", "__global__ void k(void *x) { ++*(int *)x; }")
    kernel = PragmaKernel("k", source).using(grid=1, block=1)
    kernel.capture_next_launch()
    kernel(x.data_ptr())
    assert (x.numpy()[0], list(captures.iterdir())) == (1, [])
    assert "unknown length" in capsys.readouterr().err


def test_builder_assertions_join_the_restrictions(captures):
    builder = KernelBuilder("k", KernelSource("k.cu", "__global__ void k(int n, int *x) { *x = V; }"))
    n, _ = args(2)
    builder.tuning_key("a::k").problem_size(1).assertion(builder.tune_define("V", [9, 2]) < n)
    WisdomKernel(builder)(5, launcher.zeros(1, "int32"))
    found = capture.load(captures / "a__k_1.json")
    assert (found.outputs()[1][0], replay(found)[1].numpy()[0]) == (9, 2)


class Strided(launcher.Source):
    """A frontend of its own: out[i] = x[i] * factor, for any strides."""

    name, frontend = "a::strided", "test"

    def specialise(self, values, target, general):
        space = Space()
        space.tune("threads", [1, 2])
        arrays = [Argument(name, "array", "int32", 1, contiguous=False) for name in ("x", "out")]
        return launcher.Specialisation((*arrays, Argument("factor", "constant")), space, problem_size=expr.size("x", 0))

    def build(self, specialisation, config, target):
        text = "__global__ void k(int *x, int *y, int a, int b, int f) { int i = blockIdx.x; y[i * b] = x[i * a] * f; }"
        code = compile_cuda(text, target, entry="k")
        numbers = expr.stride("x", 0), expr.stride("out", 0), expr.argument("factor")
        params = Pointer("x"), Pointer("out"), *(Scalar("int32", number) for number in numbers)
        return Variant(
            target, Config(config), code.entry, code.ptx, code.cubin, Launch(expr.size("x", 0), 1, params=params)
        )


@pytest.mark.emulator
def test_other_frontends_keep_strides_alignment_and_aliasing(captures):
    memory = np.arange(20, dtype=np.int32)
    x, out = memory[17:0:-4], memory[2:12:2]
    launcher.Kernel(Strided())(x, out, 10)
    found = capture.load(captures / "a__strided_5.json")
    assert [variant.config["threads"] for variant in found.artifact.variants] == [1, 2]
    new_x, new_out, factor = found.arguments()
    assert (new_x.tolist(), new_out.tolist(), factor) == ([17, 13, 9, 5, 1], [2, 4, 6, 8, 10], 10)
    assert (new_x.strides, new_out.strides) == (x.strides, out.strides)
    assert new_x.ctypes.data - new_out.ctypes.data == x.ctypes.data - out.ctypes.data
    assert new_x.ctypes.data % 256 == x.ctypes.data % 256
    found.kernel()(new_x, new_out, factor)
    assert new_out.tolist() == found.outputs()[1].tolist() == [170, 130, 90, 50, 10]


def edit(change):
    def apply(path, data):
        change(data)
        path.write_text(json.dumps(data))

    return apply


def bomb(path, data):
    (path.parent / "bomb.bin.gz").write_bytes(gzip.compress(bytes(1 << 24)) * 1000)
    edit(lambda data: data["arguments"][1].update(file="bomb.bin.gz"))(path, data)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path, data: path.write_text(path.read_text()[:200]), "not a valid capture"),
        (lambda path, data: path.write_text("[" * 10**5), "deeply nested"),
        (lambda path, data: (path.parent / data["arguments"][1]["file"]).write_bytes(bytes(400)), "damaged"),
        (lambda path, data: (path.parent / data["arguments"][1]["file"]).unlink(), "cannot read"),
        (edit(lambda data: data.pop("kernel")), "lacks 'kernel'"),
        (edit(lambda data: data.update(warpyard_version=3)), "later release"),
        (edit(lambda data: data.update(problem_size=["many"])), "problem size"),
        (edit(lambda data: data["kernel"].update(name=3)), "expected text"),
        (edit(lambda data: data["arguments"][1].update(file="../src/step.h")), "data directory"),
        (edit(lambda data: data["arguments"][1].update(shape=[2**50])), "limit"),
        (edit(lambda data: data["arguments"][1].update(strides=[-1], offset=0)), "limit"),
        (bomb, "unpacks to more than 400 bytes"),
    ],
)
def test_damaged_captures(captures, step, damage, message):
    run(step())
    path = captures / "a__step_float_100.json"
    damage(path, json.loads(path.read_text()))
    with pytest.raises(WarpyardError, match=message):
        replay(capture.load(path))


def test_data_may_lie_elsewhere(captures, step, tmp_path):
    run(step())
    path = (captures / "a__step_float_100.json").rename(tmp_path / "alone.json")
    assert capture.load(path, captures).arguments()[1][99] == 99
    with pytest.raises((ArtifactError, OSError)):
        capture.load(path).arguments()
