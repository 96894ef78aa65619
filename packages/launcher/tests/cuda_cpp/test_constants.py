import numpy as np
import pytest

from warpyard import launcher
from warpyard.launcher import KernelSource, PragmaKernel

PRAGMA = "#pragma kernel tune(BLOCK = 128, 64) problem_size(n) block_size(BLOCK) buffers(x[n])\n"
KERNEL = "__global__ void k(int *x, int n) { INSIDE int i = blockIdx.x*BLOCK + threadIdx.x; if (i < n) x[i] = BLOCK; }"


def filled(kernel, **config):
    x = launcher.zeros(300, "int32")
    kernel.using(config=config)(x, 300)
    return set(x.numpy().tolist())


@pytest.mark.parametrize(
    ("before", "inside"),
    [
        ("#ifndef BLOCK\n#define BLOCK 128\n#endif", ""),
        ("#define BLOCK \\\n (4 * 32) // threads", ""),
        ("#undef BLOCK\n#define BLOCK 128", ""),
        ("#ifndef kernel_tuner\n#define BLOCK 128\n#endif", ""),
        ("#ifdef __CUDA_ARCH__\n#define BLOCK 128\n#else\n#define BLOCK 1\n#endif", ""),
        ("const int WARP = 32, BLOCK = 4 * WARP, OTHER = 1;", ""),
        ("namespace { static constexpr unsigned BLOCK =\n 128; }", ""),
        ("enum { FIRST, BLOCK = 128, LAST };", ""),
        ("", "constexpr int BLOCK = 128;"),
        ("", ""),
    ],
)
def test_a_tunable_sets_the_source_s_own_name(before, inside):
    kernel = PragmaKernel("k", KernelSource("k.cu", f"{before}\n{PRAGMA}{KERNEL.replace('INSIDE', inside)}"))
    assert filled(kernel, BLOCK=64) == {64}


def test_a_macro_in_a_header_is_set_where_it_stands(tmp_path):
    """The library comes first, and has a template parameter of that name."""
    (tmp_path / "sizes.h").write_text("#ifndef SIZES_H\n#define SIZES_H\n#define BLOCK 128\n#endif\n")
    text = f'template <int BLOCK> struct Library {{}};\n#include "sizes.h"\n{PRAGMA}{KERNEL.replace("INSIDE", "")}'
    (tmp_path / "k.cu").write_text(text)
    kernel = PragmaKernel("k", tmp_path / "k.cu")
    assert [filled(kernel, BLOCK=size) for size in (128, 64)] == [{128}, {64}]


def test_set_names_switches_and_the_builder():
    text = "#define BLOCK 128\n" + KERNEL.replace("INSIDE", "\n#define LEAVE SKIP\n#if LEAVE\nreturn;\n#endif\n")
    described = "tune(warps = 1, 2) tune(SKIP = 0, 1) set(BLOCK = 32 * warps) problem_size(n) block_size(BLOCK)"
    kernel = PragmaKernel("k", KernelSource("k.cu", text), directives=described)
    assert (filled(kernel, warps=2), filled(kernel, SKIP=1)) == ({64}, {0})
    for tune in ("tune", "tune_define"):
        builder = launcher.KernelBuilder("k", KernelSource("k.cu", text))
        builder.block_size(getattr(builder, tune)("BLOCK", [128, 32])).problem_size(300)
        assert filled(launcher.WisdomKernel(builder), BLOCK=32) == {32}


def test_names_that_mean_something_else_are_left_alone():
    text = """
    #if CAP > 4
    #undef CAP
    #define CAP 4
    #endif
    struct Format { static constexpr int threads = 3; };
    int helper() { const int threads = 5; return threads; }
    #pragma kernel tune(threads = 2) tune(CAP = 9) problem_size(1)
    __global__ void k(int *x) {
        const int threads = blockDim.x;
        x[0] = Format::threads, x[1] = helper(), x[2] = threads, x[3] = CAP, x[4] = __LINE__;
    }"""
    x = launcher.zeros(5, "int32")
    PragmaKernel("k", KernelSource("k.cu", text))(x)
    np.testing.assert_array_equal(x.numpy(), [3, 5, 1, 4, 11])


def test_a_condition_around_directives_draws_a_warning():
    text = f"#if 0\n{PRAGMA}#endif\n{KERNEL.replace('INSIDE', '')}"
    with pytest.warns(UserWarning, match="k.cu:2: these directives count whatever the #if"):
        PragmaKernel("k", KernelSource("k.cu", text))
