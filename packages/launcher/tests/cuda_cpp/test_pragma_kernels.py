import copy
import ctypes
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard import launcher
from warpyard.core import ArgumentError, ArraySpec, CompileError, ExpressionError, WarpyardError
from warpyard.launcher import KernelSource, PragmaKernel, to_device
from warpyard.launcher.cuda_cpp.declarations import scan

SCALE = """namespace outer { namespace inner {
#pragma kernel tune(threads = 32, 64) tune(items = 1, 2) default(2)
#pragma kernel problem_size(n) block_size(threads) grid_divisor(threads * items) /* per block */ \\
    buffers(x[n], y[n]) tuning_key("scale_", T)
template <typename T, int threads, unsigned int items>
__global__ void __launch_bounds__(threads) scale(int n, float factor, const T *__restrict__ x, T *y) {
    for (int k = 0, i = blockIdx.x * threads * items + threadIdx.x; k < items && i < n; k++, i += threads)
        y[i] = T(float(x[i]) * factor);
}
} }
"""


def inline(text, name="k", *template_args, **options):
    return PragmaKernel(name, KernelSource("k.cu", text), template_args, **options)


@pytest.mark.parametrize(
    ("argument", "element"), [("float", np.float32), ("half", np.float16), (ml_dtypes.bfloat16, ml_dtypes.bfloat16)]
)
def test_template_kernel(argument, element):
    x = np.arange(100).astype(element)
    y = launcher.zeros(101, element)
    inline(SCALE, "scale", argument)(100, 2, to_device(x), y=y)
    np.testing.assert_array_equal(y.numpy().astype(np.float32), [*range(0, 200, 2), 0])


def test_an_element_type_is_deduced_ahead_of_the_tunables():
    kernel = inline(SCALE.replace(' tuning_key("scale_", T)', ""), "scale")
    for element in (np.float32, np.int16):
        kernel(3, 2, to_device(np.arange(3, dtype=element)), y := launcher.zeros(3, element))
        assert y.numpy().tolist() == [0, 2, 4]
    with pytest.raises(ArgumentError, match="T has no value"):
        kernel(0, 2, None, None)


def test_artifact_holds_every_configuration_and_runs_other_sizes(tmp_path):
    spec = ArraySpec(8, "float32")
    artifact = inline(SCALE, "inner::scale", "float").using(target="sm_80").build(8, 1.0, spec, spec)
    assert (artifact.tuning_key, len(artifact.variants)) == ("scale_float", 4)
    assert [entry.access for entry in artifact.signature[2:]] == ["r", "rw"]
    loaded = launcher.load(artifact.save(tmp_path / "scale.wyk"))
    for config in artifact.space.configs():
        y = launcher.zeros(333)
        loaded.using(config=config)(333, 3.0, to_device(np.ones(333, np.float32)), y)
        assert (y.numpy() == 3).all()


def test_wrong_arguments_launch_nothing():
    kernel, x, y = inline(SCALE, "scale", "float"), to_device(np.ones(4, np.float32)), launcher.zeros(4)
    for args, message in [
        ((4, 1.0, x), "takes 4 arguments"),
        ((2**31, 1.0, x, y), "outside the range"),
        ((4.5, 1.0, x, y), "must be an integer"),
        ((5, 1.0, x, y), "x must hold n = 5"),
        ((4, 1.0, launcher.zeros(4, "float64"), y), "must hold float32"),
        ((4, 1.0, 4096, y), "must be an array"),
        ((x, 1.0, x, y), "number"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            kernel(*args)
    assert not y.numpy().any()


def test_the_compiler_decides_the_types():
    class Pair(ctypes.Structure):
        _fields_ = [("a", ctypes.c_short), ("b", ctypes.c_double)]

    text = """
    #include <cstdint>
    #define REAL double
    #define T this macro must not disturb anything
    typedef const REAL *Input;
    enum class Mode : unsigned char { low, high };
    template <class A, int N> struct Pair { short a; A b; };
    #pragma kernel problem_size(n) buffers(in[n], quads[n], pairs[n])
    extern "C" __global__ void k(Pair<double, 2> p, Mode mode, int64_t n, Input in, const float4 *quads,
                                 const Pair<int, 1> *pairs, int2 offset, bool flag, void *absent, double out[]) {
        out[0] = p.a + p.b + (mode == Mode::high) + in[0] + quads[0].w + pairs[0].b + offset.y + flag + !absent;
    }"""
    out = launcher.zeros(1, "float64")
    arrays = [to_device(a) for a in (np.float64([1e3]), np.float32([0, 0, 0, 1e4]), np.int32([0, 1e5]))]
    kernel = inline(text)
    kernel(Pair(10, 0.5), 1, 1, *arrays, (7, 200), True, None, out)
    assert out.numpy()[0] == 111213.5
    for at, wrong, message in [
        (1, 256, "uint8"),
        (4, launcher.zeros(3), "quads must hold"),
        (4, ArraySpec(4, "float32", address=4), "aligned to 16"),
        (5, launcher.zeros(3, "int16"), "pairs must hold n elements of 8 bytes"),
        (0, b"short", "16 bytes"),
    ]:
        args = [Pair(), 1, 1, *arrays, (0, 0), True, None, out]
        args[at] = wrong
        with pytest.raises(ArgumentError, match=message):
            kernel.offline_call(*args)


@pytest.mark.parametrize(
    "text",
    [
        "namespace a {} using namespace a; namespace { int unused(); }\nPRAGMA __global__ void k(int *x) { *x = 7; }",
        "namespace {\nPRAGMA static __global__ void k(int *x) { *x = 7; } }",
        'extern "C" {\nPRAGMA __global__ void k(int *x) { *x = 7; } }',
        "namespace a::b { struct S { int f() { return '}'; } };\nPRAGMA __global__ void k(int *x) { *x = 7; } }",
        "__global__ void k(int *);\nPRAGMA // why\n__launch_bounds__(32) __global__ void k(int *x) { *x = 7; }",
        '/*\n#pragma kernel bad\n*/ const char *s = R"(\n#pragma kernel bad {)";\n'
        "PRAGMA __global__ void k(int *x) { *x = 7; }",
        "PRAGMA #define SEVEN 7\n#pragma kernel block_size(1)\n__global__ void k(int *x) { *x = SEVEN; }",
        "static __global__\nPRAGMA void k(int *x) { *x = 7; }",
        "#if 1\nnamespace a {\n#else\nnamespace a {\n#endif\n}\nPRAGMA __global__ void k(int *x) { *x = 7; }",
        "PRAGMA __global__ void other() {}\nPRAGMA __global__ void k(int *x) { *x = 7; }",
        pytest.param("// filler\n" * 9000 + "PRAGMA __global__ void k(int *x) { *x = 7; }", id="large"),
    ],
)
def test_ways_to_declare_a_kernel(text):
    x = launcher.zeros(1, "int32")
    inline(text.replace("PRAGMA", "  #  pragma kernel_tuner problem_size(1)\n"))(x)
    assert x.numpy()[0] == 7


def test_no_pragma_and_no_parameters():
    x = launcher.zeros(6, "int16")
    kernel = inline(
        "template <class T, int N = 3> __global__ void k(T *x) { x[blockIdx.x * N + threadIdx.x] = sizeof(T); }"
    )
    with pytest.raises(ArgumentError, match="using"):
        kernel(x)
    kernel.using(grid=2, block=3)(x)
    assert x.numpy().tolist() == [2] * 6
    assert inline("#pragma kernel grid_size(1)\n__global__ void k(void) {}").call().signature == ()


def test_arguments_and_attributes_at_compile_time():
    text = """
    #pragma kernel tune(b = 8, 4, 1) restriction(n % b == 0) set(N = n, W = DEVICE_WARP_SIZE) problem_size(1)
    template <int b, int N, int W> __global__ void k(int n, int *x) { x[0] = b, x[1] = N, x[2] = W; }"""
    kernel, x = inline(text), launcher.zeros(3, "int32")
    for n, b in [(16, 8), (12, 4), (7, 1), (16, 8)]:
        kernel(n, x)
        assert x.numpy().tolist() == [b, n, 32]
    with pytest.raises(ArgumentError, match="compiled for n = 16"):
        launcher.load(kernel.build(16, x))(32, x)


def test_a_configuration_cannot_change_the_types():
    text = '#pragma kernel tune(T = "float", "int") problem_size(1)\n'
    text += "template <class T> __global__ void k(T *x) { *x = 1; }"
    with pytest.raises(CompileError, match="same in every configuration"):
        inline(text).using(config={"T": "int"})(launcher.zeros(1))


@pytest.mark.parametrize(
    ("text", "template_args", "message"),
    [
        ("__global__ void other() {}", [], "no kernel named 'k'; its kernels are: other"),
        ("\n#pragma kernel blocks(1)\n__global__ void k() {}", [], r"k\.cu:2:16: unknown directive"),
        ("#pragma kernel grid_size(1)\nvoid k() {}", [], "not followed by a __global__"),
        ("#pragma kernel grid_size(1)\ntemplate <int N = 1> __global__ void k() {}", [], "N has no value"),
        ("template <int N> __global__ void k() {}", [1, 2], "1 template parameters, but got 2"),
        ("template <int N> __global__ void k() {}", [1.5], "cannot be a template argument"),
        ("template <int N> __global__ void k() {}", [], "cannot instantiate k: it must name"),
        ("template <class T> __global__ void k() {}", ["flaot"], 'cannot instantiate k<flaot>: .*"flaot" is undefined'),
        ("#pragma kernel \\\n grid_size(1)\n__global__ void k() {\n  oops;\n}", [], r"k\.cu\(4\): error"),
        ('#include "absent.h"\n__global__ void k() {}', [], "absent.h"),
        pytest.param("__global__ void k()" + "{" * 100_000, [], "nested more than 1024 deep", id="deep"),
    ],
)
def test_errors(text, template_args, message):
    with pytest.raises(WarpyardError, match=message):
        inline(text, "k", *template_args).using(grid=1, block=1)()


WORDS = """template < > ( ) [ ] { } ; , :: * = int T k namespace __global__ __global__ void " ' /* \\ #if""".split()


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*WORDS, "\n", "\n#pragma kernel grid_size(1)\n"]), max_size=16))
def test_scanning_any_text_keeps_its_lines_or_says_where_it_stopped(words):
    text = " ".join(words)
    try:
        assert scan(text, "k.cu").text.count("\n") == text.count("\n")
    except WarpyardError as error:
        assert str(error).startswith("k.cu:")


def test_pointers_are_not_numbers():
    with pytest.raises(ExpressionError, match=r"x is a float\*"):
        inline("#pragma kernel problem_size(x)\n__global__ void k(float *x) {}")(launcher.zeros(1))
    with pytest.raises(ArgumentError, match="no pointer"):
        inline("#pragma kernel buffers(n[1])\n__global__ void k(int n) {}")(1)


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "my projéct"
    for name, text in {
        "k.cu": '#include "a/value.h"\n#include "b/value.h"\n#include <far.h>\n#define LAST "last.h"\n#include LAST\n'
        '#if 0\n#include "absent.h"\n#endif\n#pragma kernel \\\n problem_size(1)\n'
        "__global__ void k(int *x) { *x = a() + b() + FAR + last; }\n",
        "a/value.h": '#pragma once\n#include "part.h"\nint a() { return A; }\n',
        "a/part.h": "#define A 1\n",
        "b/value.h": '#include "part.h"\n#include "../a/value.h"\nint b() { return B; }\n',
        "b/part.h": "#define B 20\n",
        "far/far.h": "#define FAR 300\n",
        "last.h": "const int last = 4000;\n",
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    return root


def test_includes_are_part_of_the_build(project, monkeypatch):
    x = launcher.zeros(1, "int32")
    kernel = PragmaKernel("k", project / "k.cu", include_dirs=[project / "far"])
    (project / "b/part.h").write_text("#define B 50\n")
    kernel(x)
    assert x.numpy()[0] == 4321
    kernel.clear()
    kernel(x)
    assert x.numpy()[0] == 4351

    monkeypatch.setenv("KERNEL_LAUNCHER_INCLUDE", f"/nowhere:{project},{project / 'far'}")
    (project / "last.h").write_text("const int last = 9000;\n")
    PragmaKernel("k", "k.cu")(x)
    assert x.numpy()[0] == 9351
    (project / "a/part.h").write_text("\n#error broken\n")
    with pytest.raises(CompileError, match=r"a/part\.h\(2\)"):
        PragmaKernel("k", "k.cu")(x)
    with pytest.raises(FileNotFoundError, match="absent.cu in /nowhere"):
        PragmaKernel("k", "absent.cu")


def test_a_second_process_does_not_load_the_compiler(project):
    script = (
        "import sys; from warpyard import launcher; x = launcher.zeros(1, 'int32');"
        "launcher.PragmaKernel('k', 'k.cu', include_dirs='far')(x);"
        "print(x.numpy()[0], 'cuda.bindings.nvrtc' in sys.modules)"
    )
    outputs = [subprocess.check_output([sys.executable, "-c", script], cwd=project, text=True) for _ in range(2)]
    assert outputs == ["4321 True\n", "4321 False\n"]


@pytest.mark.emulator
def test_faults_name_the_source_line():
    with pytest.raises(WarpyardError, match=r"k\.cu:4"):
        inline("#pragma kernel \\\n problem_size(1)\n__global__ void k(int *x) {\n x[99] = 1;\n}")(
            np.zeros(1, np.int32)
        )


def test_cudas_headers_find_their_neighbours():
    kernel = inline("""#include <cooperative_groups.h>
        #pragma kernel problem_size(8) block_size(8)
        __global__ void k(int *x) { int i = cooperative_groups::this_thread_block().thread_rank(); x[i] = 7 - i; }""")
    x = launcher.zeros(8, "int32")
    kernel(x)
    assert list(x.numpy()) == [7, 6, 5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize(
    ("prelude", "element"), [("typedef long int64_t;", "int64_t"), ("using half = long;", "half"), ("", "int64_t")]
)
def test_older_code_with_register_and_types_of_its_own(prelude, element):
    text = "template <class T> __global__ void k(T *x) { register T two = 2; *x = two << 40; }"
    x = launcher.zeros(1, "int64")
    inline(f"{prelude}\n#pragma kernel problem_size(1)\n{text}", "k", element)(x)
    assert x.numpy()[0] == 2**41


def test_a_copied_object_shares_its_kernel():
    kernel = inline(SCALE, "scale", "float")
    assert copy.deepcopy({"scale": kernel})["scale"] is kernel
