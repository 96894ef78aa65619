"""Exported C, compiled and run against a stand-in driver."""

import ctypes
import dataclasses
import json
import shutil
import struct
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from warpyard.core import (
    Argument,
    ArgumentError,
    Artifact,
    Config,
    Guard,
    Launch,
    Pointer,
    Record,
    Resources,
    Scalar,
    Space,
    StorageError,
    Struct,
    Target,
    TensorMap,
    Variant,
    Workspace,
    expr,
)
from warpyard.launcher import cli, write_wisdom
from warpyard.launcher.export import export_c, with_wisdom
from warpyard.launcher.toolchain import cuda_include_directories

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

SM80, SM90A = Target.parse("sm_80"), Target.parse("sm_90a")
INVALID_VALUE, INVALID_CONTEXT, NO_BINARY = 1, 201, 209


class Array(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_void_p),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_int64 * 8),
        ("strides", ctypes.c_int64 * 8),
        ("dtype", ctypes.c_char_p),
    ]


def array(*shape, address=4096, strides=None, dtype=None):
    dense = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    return Array(address, len(shape), shape, tuple(strides or dense), dtype)


class Program:
    """`peek(params)` reads what it wants of a launch's parameters, which live only during the launch."""

    def __init__(self, artifact, directory, peek=lambda params: None, capability=80):
        self.exported = export_c(artifact, directory, "k")
        flags = ["-fPIC", "-isystem", cuda_include_directories()[0]]  # NVIDIA's header is not pedantic C.
        strict = ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror"]
        subprocess.run(["cc", "-c", *flags, *strict, "k.c"], cwd=directory, check=True)
        driver = Path(__file__).with_name("driver.c")
        subprocess.run(
            ["cc", "-shared", "-Wl,-Bsymbolic,-z,defs", *flags, "-o", "k.so", "k.o", driver], cwd=directory, check=True
        )
        self.library = ctypes.CDLL(str(directory / "k.so"))
        self.library.k_error.restype = ctypes.c_char_p
        self.variable("capability").value = capability

        @ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint), ctypes.c_char_p, ctypes.POINTER(ctypes.c_void_p))
        def on_launch(geometry, code, params):
            self.seen = SimpleNamespace(geometry=geometry[:9], code=code.decode(), params=peek(params))

        self.callback = on_launch
        ctypes.c_void_p.in_dll(self.library, "on_launch").value = ctypes.cast(on_launch, ctypes.c_void_p).value

    def variable(self, name):
        return ctypes.c_int.in_dll(self.library, name)

    def __call__(self, *arguments, stream=0):
        self.seen = None
        assert self.library.k_launch(ctypes.c_void_p(stream), *arguments) == 0, self.library.k_error()
        return self.seen

    def refusal(self, *arguments, status=INVALID_VALUE):
        self.seen = None
        assert self.library.k_launch(None, *arguments) == status
        assert self.seen is None
        return self.library.k_error().decode()


def variant(label, launch, guards=(), config=(), target=SM80):
    return Variant(
        target, Config(config), "k", f"ptx {label}", f"cubin {label}".encode(), launch, guards, Resources(8, 4)
    )


def test_guards_choose_the_variant_and_name_the_argument(tmp_path):
    n = expr.argument("n")
    launch = Launch(expr.div_ceil(n, 32), 32, shared=n * 4, params=(Pointer("x"), Scalar("int16", n * 2)))
    fast = variant("fast", launch, [Guard(expr.alignment("x") >= 16), Guard(n % 4 == 0)])
    general = variant("general", launch, [Guard(n != 13, "n is unlucky")])
    signature = Argument("n", "scalar", "int32"), Argument("x", "array", "float32", 1, length=n)
    run = Program(Artifact("k", "test", signature, (fast, general)), tmp_path)

    assert (run(100, array(100)).code, run.seen.geometry) == ("cubin fast", [4, 1, 1, 32, 1, 1, 400, 1, 0])
    assert run(100, array(100, address=4100)).code == "cubin general"
    assert run(99, array(100, dtype=b"float32")).code == "cubin general"
    assert run(0, array(0, address=0)) is None
    assert run.variable("allowed_shared").value == 0
    run(12288, array(12288))
    assert run.variable("allowed_shared").value == 49152

    assert "n is unlucky" in run.refusal(13, array(13))
    assert "x must have at least n elements" in run.refusal(101, array(100))
    assert "x must be contiguous" in run.refusal(4, array(4, strides=[2]))
    assert "x must have rank 1" in run.refusal(4, array(2, 2))
    assert "x must have element type float32" in run.refusal(4, array(4, dtype=b"int32"))
    assert "x must be aligned" in run.refusal(4, array(4, address=4097))
    assert "x is NULL" in run.refusal(4, array(4, address=0))
    assert "not negative" in run.refusal(4, array(-4))
    assert "from -32768 to 32767" in run.refusal(20000, array(20000))
    assert "shared memory" in run.refusal(25000, array(25000))
    run.variable("has_context").value = 0
    assert "no current CUDA context" in run.refusal(4, array(4), status=INVALID_CONTEXT)
    assert run.variable("libraries").value == 2
    run.library.k_unload()
    assert run.variable("libraries").value == 0


def test_every_kind_of_parameter(tmp_path):
    rows, columns, stride = expr.size("x", 0), expr.size("x", -1), expr.stride("x", 0)
    params = (
        Scalar("float16", expr.argument("scale")),
        Scalar("uint64", expr.argument("seed")),
        Scalar("int32", expr.ifelse(expr.argument("mode") == "sum", expr.extent("x"), 1 / (rows - rows))),
        Struct("pair"),
        TensorMap("x", "float16", (columns, rows), (stride * 2,), (32, 8), swizzle=64, offset=expr.wrap(32)),
        Workspace(rows, zeroed=True),
    )
    launch = Launch(
        expr.device_attribute("MULTIPROCESSOR_COUNT") * 2, 64, cluster=2, flags=("dependent",), params=params
    )
    signature = (
        Argument("x", "array", "float16", contiguous=False),
        Argument("scale", "scalar", "float16"),
        Argument("seed", "scalar", "uint64"),
        Argument("mode", "constant"),
        Argument("pair", "struct", size=3),
    )

    def peek(params):
        values = [
            struct.unpack(code, ctypes.string_at(params[at], struct.calcsize(code))) for at, code in enumerate(formats)
        ]
        return [*values, ctypes.string_at(values[-1][0], 5)]

    formats = ["e", "Q", "i", "3s", "10Q", "Q"]
    only = variant("hopper", launch, [Guard(expr.argument("mode") == "sum")], target=SM90A)
    run = Program(Artifact("k", "test", signature, (only,)), tmp_path, peek, capability=90)
    rest = ctypes.c_float(1.5), ctypes.c_uint64(2**64 - 1), b"sum", b"abc"
    first = run(array(5, 40, strides=[48, 1]), *rest)
    assert first.geometry == [14, 1, 1, 64, 1, 1, 0, 2, 1]
    assert first.params[:4] == [(1.5,), (2**64 - 1,), (4 * 48 + 40,), (b"abc",)]
    assert first.params[4] == (4096 + 32, 1, 2, 40, 5, 96, 32, 8, 1, 1)
    assert first.params[6] == bytes(5)
    assert [run(array(rows, 64), *rest).params[4][1] >> 21 for rows in (1024, 1025)] == [0, 1]  # Bit 85 of the map.
    run.variable("version").value = 13020
    assert run(array(5, 40), *rest).params[4][1] >> 21 == 1
    first = run(array(5, 40), *rest)

    assert run(array(5, 40), *rest).params[5] == first.params[5]
    assert run(array(5, 40), *rest, stream=9).params[5] != first.params[5]
    assert run(array(5000, 40), *rest).params[6] == bytes(5)
    run.variable("capturing").value = 1
    assert run(array(9000, 40), *rest).params[6] == bytes(5)
    assert run.variable("allocations").value == 2
    run.library.k_unload()
    assert run.variable("allocations").value == 0

    assert "multiples of 16" in run.refusal(array(5, 41), *rest)
    assert "mode == 'sum'" in run.refusal(array(5, 40), *rest[:2], b"max", b"abc")


@pytest.mark.parametrize(("rules", "for_wide"), [("volume", 2), ("axes", 3)])
def test_tuned_choices(tmp_path, rules, for_wide):
    space = Space()
    space.tune("b", [1, 2, 3, 4, 5, 6])
    rows, columns = expr.size("x", 0), expr.size("x", 1)
    variants = [variant(b, Launch(1, b), [Guard(rows % 2 == 0)] * (b == 4), {"b": b}) for b in range(1, 7)]
    records = [
        Record(Config(b=2), (4096, 16, 1), 1.0, "Test GPU", SM80),
        Record(Config(b=6), (4096, 16, 1), 2.0, "Test GPU", SM80),
        Record(Config(b=3), (32, 4096, 1), 1.0, "Test GPU", SM80),
        Record(Config(b=4), (8, 8, 1), 1.0, "Test GPU", SM80),
        Record(Config(b=3), (8, 8, 1), 2.0, "Test GPU", SM80),
        Record(Config(b=5), (16, 4096, 1), 0.1, "Other GPU", SM80),
    ]
    signature = (Argument("x", "array"),)
    artifact = Artifact("k", "test", signature, variants, space, "", (rows, columns), records, wisdom_rules=rules)
    run = Program(artifact, tmp_path)
    assert run.exported.variants == 5
    assert [run(array(*shape)).geometry[3] for shape in [(4096, 16), (16, 4096), (8, 8), (7, 8)]] == [2, for_wide, 4, 3]


@pytest.mark.parametrize(("capability", "code"), [(86, "cubin old"), (90, "cubin new"), (100, "ptx old"), (75, None)])
def test_code_for_the_device(tmp_path, capability, code):
    variants = variant("old", Launch(1, 1)), variant("new", Launch(1, 1), target=SM90A)
    run = Program(Artifact("k", "test", (), variants), tmp_path, capability=capability)
    assert run().code == code if code else "not built for sm_75" in run.refusal(status=NO_BINARY)


@pytest.mark.parametrize(
    ("stored", "body", "loaded"),
    [
        ("9.5", "", "9.0"),
        ("10.0", "", "9.0"),
        ("8.7", "", "8.7"),
        ("9.1", ".local .b32 cell; st.volatile.local.b32 [cell], 1;", "9.1"),  # PTX 9.0 lacks this store.
    ],
)
def test_ptx_asks_for_a_later_driver_only_if_it_needs_one(tmp_path, stored, body, loaded):
    code = f"\n.target sm_80\n.address_size 64\n.visible .entry k() {{ {body} ret; }}\n"
    only = dataclasses.replace(variant("", Launch(1, 1)), ptx=f".version {stored}{code}")
    assert Program(Artifact("k", "test", (), (only,)), tmp_path, capability=90)().code == f".version {loaded}{code}"


def test_a_default_that_cannot_fit_gives_way(tmp_path):
    space = Space()
    space.tune("kib", [300, 64, 32])
    variants = [variant(kib, Launch(1, 1, shared=kib << 10), config={"kib": kib}) for kib in (300, 64, 32)]
    assert Program(Artifact("k", "test", (), variants, space), tmp_path)().code == "cubin 64"


def test_the_command_takes_wisdom_newer_than_the_artifact(tmp_path, capsys):
    space = Space()
    space.tune("b", [1, 2, 3])
    variants = [variant(b, Launch(1, b), config={"b": b}) for b in (1, 2, 3)]
    artifact = Artifact("k", "test", (), variants, space, records=[Record(Config(b=2), (1, 1, 1), 0.1, "Test GPU")])
    write_wisdom(tmp_path, "k", {"b": [1, 2, 3]}, [1], [{"b": 3, "time": 1.0}], {"device_name": "Test GPU"})
    assert Program(with_wisdom(artifact, [tmp_path]), tmp_path)().code == "cubin 3"
    arguments = [artifact.save(tmp_path / "k.wyk"), "-o", tmp_path / "out", "--wisdom", tmp_path, "--json"]
    with pytest.raises(SystemExit, match="0"):
        cli.main(["export", *map(str, arguments)])
    assert Path(json.loads(capsys.readouterr().out)["source"]).read_text() == (tmp_path / "k.c").read_text()


def test_names_and_messages_stay_text(tmp_path):
    hostile = 'é"*/ ??/\n#error\\'
    signature = [Argument(name, "scalar", "int32") for name in ("int", "stream", "I", "i", "2", hostile, "errno")]
    guard = Guard(expr.argument(hostile) > 0, hostile)
    artifact = Artifact(hostile, "test", signature, (variant("", Launch(), [guard]),))
    run = Program(artifact, tmp_path)
    assert [name for _, name in run.exported.parameters[:3]] == ["grid", "block", "shared"]

    class Dim3(ctypes.Structure):
        _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]

    geometry = Dim3(2, 3, 4), Dim3(5, 6, 7), 8
    assert run(*geometry, *[1] * 7).geometry[:7] == [2, 3, 4, 5, 6, 7, 8]
    assert run.refusal(*geometry, *[0] * 7).startswith(f"{hostile}: {hostile}")
    if shutil.which("c++"):
        command = ["c++", "-x", "c++", "-fsyntax-only", "-Wall", "-Werror", f"-I{cuda_include_directories()[0]}", "k.c"]
        subprocess.run(command, cwd=tmp_path, check=True)


def test_a_users_own_files_are_not_overwritten(tmp_path):
    artifact = Artifact("scale", "test", (), (variant("", Launch(1, 1)),))
    first = export_c(artifact, tmp_path / "new dir").source.read_bytes()
    assert export_c(artifact, tmp_path / "new dir").source.read_bytes() == first
    (tmp_path / "scale.c").write_text("mine")
    with pytest.raises(StorageError, match="left alone"):
        export_c(artifact, tmp_path)
    assert (tmp_path / "scale.c").read_text() == "mine"
    with pytest.raises(ArgumentError):
        export_c(artifact, tmp_path, "../escape")
