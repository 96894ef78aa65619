"""Forms that neither Triton nor Gluon emits, from the CuTe headers of `nvidia-cutlass` 4.2.0.0.

Those headers do not compile beside the newest CUDA wheels, so their PTX is recorded. To record it again, run this in
the folder above, with CUDA 13.0 and with CUTE set to that package's `cutlass_library/source/include`:

    nvcc -ptx -arch=sm_100a --expt-relaxed-constexpr -I$CUTE kernels/cute.cu -o /dev/stdout | xz > recorded/cute.ptx.xz
"""

import lzma

import numpy as np
import pytest

from ..runners import KERNELS, Program
from .compilers import integers, product, run

pytestmark = pytest.mark.blackwell


@pytest.fixture(scope="module")
def ptx():
    return lzma.decompress((KERNELS.parent / "recorded" / "cute.ptx.xz").read_bytes()).decode()


@pytest.mark.parametrize(
    "name, dtype, m, n",
    [
        ("unswizzled", np.float16, 128, 24),
        ("transposed", np.float16, 64, 40),
        ("negated", np.float16, 64, 8),
        ("halved", np.float16, 128, 16),
        ("tf32", np.float32, 128, 64),
        ("bytes", np.uint8, 128, 32),
        ("copied_wide", np.float16, 128, 16),
        ("copied_narrow", np.float16, 128, 16),
        ("pair", np.float16, 256, 96),
        ("pair_copied", np.float16, 256, 32),
        ("pair_duplicated", np.float16, 128, 64),
    ],
)
def test_products(ptx, name, dtype, m, n):
    k = 128 // np.dtype(dtype).itemsize
    a, b = integers((m, k), dtype) * dtype(70), integers((n, k), dtype, 1)
    arguments = [a, b, np.zeros((m, n), np.int32 if dtype is np.uint8 else np.float32)]
    weights = {"negated": -1, "halved": 0.5 ** (3 - np.arange(k) // 16)}.get(name, 1)
    program = Program(ptx, arguments, (1 + name.startswith("pair"),), (128,), entry=name)
    np.testing.assert_array_equal(run(program)[2], product(a * weights, b.T))


@pytest.mark.parametrize("name", ["load_bytes", "store_bytes"])
def test_matrices_of_bytes(ptx, name):
    x = np.random.default_rng(0).integers(0, 256, 512, np.uint8)
    np.testing.assert_array_equal(run(Program(ptx, [x, np.zeros_like(x)], entry=name), ".trans.shared.b8")[1], x)
