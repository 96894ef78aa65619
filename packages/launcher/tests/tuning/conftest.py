import pytest

from warpyard import launcher
from warpyard.core import expr

AXPY = """
#define KIND(name) (MODE == name)
enum { right, slow, fast, wrong, partial, overrun, wild, scribble, broken, hang };
#if defined(BROKEN) && BROKEN
#error this one does not compile
#endif
__global__ void axpy(int n, const float* x, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (KIND(overrun) && i == 0) out[n] = 1;
    if (KIND(wild) && i == 0) out[1ll << 44] = 1;
    if (KIND(scribble) && i == 0) const_cast<float*>(x)[n - 1] = x[n - 1] + 1e-6f;
    while (KIND(hang) && i == 0 && atomicAdd((unsigned*)out, 2) % 2 == 0) {}
    if (i >= n || (KIND(partial) && i % 2)) return;
    // The bad ones are the quickest, so that only the checks can keep them from winning.
    for (int wait = KIND(slow) ? 4 * WAIT : KIND(right) ? 2 * WAIT : KIND(fast) ? WAIT : 0; wait; wait--)
        __nanosleep(1000);
    out[i] = 2 * x[i] + (KIND(wrong) && i == n / 2 ? 1.01f : 1);
}
"""


@pytest.fixture(autouse=True)
def private_wisdom(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "KERNEL_LAUNCHER_WISDOM", "WARPYARD_TUNE":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def axpy(request):
    """Makes a kernel for `out = 2 * x + 1` whose candidates behave as their names say."""

    def make(*modes, text=AXPY):
        builder = launcher.KernelBuilder("axpy", launcher.KernelSource("axpy.cu", text))
        mode = builder.tune_define("MODE", modes)
        builder.define("BROKEN", expr.ifelse(mode == "broken", 1, 0))
        builder.define("WAIT", 0 if launcher.devices.named().is_emulator else 20)
        builder.tuning_key(request.node.name).problem_size(expr.argument("n")).block_size(64)
        return launcher.WisdomKernel(builder)

    make.text = AXPY
    return make
