import pytest

from warpyard.core import CompileError, Target
from warpyard.launcher.toolchain import assemble, compile_cuda, version

SM80 = Target.parse("sm_80")

TWO_KERNELS = """
namespace a {
template <typename T, int N> __global__ void staged(T *x, int i) {
    __shared__ T tile[N];
    tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[0] = tile[i];
}
}
extern "C" __global__ void local(float *x, int i) {
    float values[40];
    for (int j = 0; j < 40; j++) values[j] = x[j];
    for (int j = 0; j < i; j++) values[(int)x[j]] += 1;
    x[0] = values[i];
}
"""

C_HEADERS = "assert float limits math stddef stdint stdio stdlib string".split()

USES_C_HEADERS = """
struct Pair { char a; double b; };
static_assert(offsetof(Pair, b) == 8 && sizeof(std::uint16_t) == 2 && sizeof(intptr_t) == 8, "");
static_assert(INT32_MAX == 2147483647 && INT64_MIN < 0 && UINT8_MAX == 255 && SIZE_MAX + 1 == 0, "");
static_assert(FLT_EPSILON * (1 << 23) == 1 && DBL_EPSILON * (1LL << 52) == 1 && FLT_MAX < INFINITY, "");
static_assert(M_PI > 3.14159265 && M_PI < 3.14159266, "");
__global__ void k(float *x) { x[0] = std::sqrt(x[1]) + std::fabs(x[2]) + (std::isnan(x[3]) ? NAN : -INFINITY); }
"""


def test_resources_are_those_of_the_requested_kernel():
    staged = compile_cuda(TWO_KERNELS, SM80, entry="a::staged<double, 64>")
    local = compile_cuda(TWO_KERNELS, SM80, entry="local")
    assert (staged.entry, local.entry) == ("_ZN1a6stagedIdLi64EEEvPT_i", "local")
    assert (staged.resources.static_shared, staged.resources.stack) == (512, 0)
    assert (local.resources.static_shared, local.resources.stack) == (0, 160)
    assert staged.cubin.startswith(b"\x7fELF")
    again = assemble(staged.ptx, SM80, staged.entry)
    assert again.resources.static_shared == 512
    assert again.resources.registers > 0


def test_spills_are_reported():
    source = """__global__ void k(float *x, int n) {
        float v[64];
        x += 64 * threadIdx.x;
        _Pragma("unroll") for (int j = 0; j < 64; j++) v[j] = x[j];
        for (int i = 0; i < n; i++)
            _Pragma("unroll") for (int j = 0; j < 64; j++) v[j] = v[j] * v[(j + 7) % 64] + x[i];
        _Pragma("unroll") for (int j = 0; j < 64; j++) x[j] = v[j];
    }"""
    resources = compile_cuda(source, SM80, entry="k", options=["--maxrregcount=32"]).resources
    assert resources.registers <= 32
    assert resources.spill_stores > 0


def test_output_does_not_depend_on_the_working_directory(tmp_path, monkeypatch):
    first = compile_cuda(TWO_KERNELS, SM80, entry="local", file_name="my kérnel.cu")
    monkeypatch.chdir(tmp_path)
    assert compile_cuda(TWO_KERNELS, SM80, entry="local", file_name="my kérnel.cu") == first
    assert '"two.cu"' in compile_cuda(TWO_KERNELS, SM80, entry="local", file_name="two.cu").ptx


@pytest.mark.parametrize("standard", ["c++11", "c++20"])
def test_c_headers(standard):
    includes = "".join(f"#include <c{name}>\n#include <{name}.h>\n" for name in C_HEADERS)
    assert compile_cuda(includes + USES_C_HEADERS, SM80, entry="k", options=[f"--std={standard}"]).log == ""


@pytest.mark.parametrize("order", [1, -1])
def test_standard_and_cuda_headers_go_together(order):
    names = [f"c{name}" for name in C_HEADERS]
    names += "algorithm array complex initializer_list iterator limits tuple type_traits utility".split()
    names += "cuda_fp16.h cuda_bf16.h cuda_fp8.h mma.h cuda_pipeline.h cooperative_groups.h".split()
    source = "".join(f"#include <{name}>\n" for name in names[::order]) + USES_C_HEADERS
    source += """
    static_assert(std::is_same_v<std::make_unsigned_t<int>, uint32_t> && std::numeric_limits<short>::max() == 32767);
    static_assert(std::max(1, 2) == 2 && std::clamp(9, 0, 5) == 5 && std::get<1>(std::make_pair(1, 2)) == 2);
    using namespace std;
    __global__ void other(float *x) { swap(x[0], x[1]); x[2] = sqrt(x[3]) + min(x[4], x[5]) + abs(x[6]); }
    """
    assert "sqrt.rn.f32" in compile_cuda(source, SM80, entry="k").ptx


def test_headers_in_memory():
    source = '#include "sizes/n.h"\n__global__ void k(int *x) { *x = N; }'
    assert "4321" in compile_cuda(source, SM80, entry="k", headers={"sizes/n.h": "#define N 4321"}).ptx


@pytest.mark.parametrize(
    ("source", "entry", "options", "message"),
    [
        ("\n__global__ void k() { nope; }", "k", [], r"\nbad\.cu\(2\): error: .*nope"),
        ("#include <absent.h>", "k", [], "absent.h"),
        ("__global__ void k() {}", "other", [], "`other` must name exactly one"),
        ("__global__ void k() {}", "k", ["--no-such-flag"], "no-such-flag"),
        ("__global__ void k() {}", "k", ["-arch=sm_90"], "target="),
        ("__global__ void k() {}\0", "k", [], "NUL"),
    ],
)
def test_compile_errors(source, entry, options, message):
    with pytest.raises(CompileError, match=message):
        compile_cuda(source, SM80, entry=entry, options=options, file_name="bad.cu")


def test_assembler_errors():
    ptx = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k() {\n%s\nret;\n}\n"
    with pytest.raises(CompileError, match=r"line 5;.*\n +frobnicate;"):
        assemble(ptx % "frobnicate;", SM80, "k")
    with pytest.raises(CompileError, match="its kernels are: k"):
        assemble(ptx % "", SM80, "other")


def test_version_names_both_compilers():
    assert "nvrtc" in version()
    assert "nvjitlink" in version().lower()
