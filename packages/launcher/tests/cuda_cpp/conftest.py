import pytest

from warpyard import launcher
from warpyard.launcher.toolchain import nvcc


@pytest.fixture
def cuda():
    """The kernel `k` of some text, for one block of four threads."""

    def make(text, name="k", *template_args, **options):
        kernel = launcher.PragmaKernel(name, launcher.KernelSource("k.cu", text), template_args, **options)
        return kernel if "#pragma kernel" in text else kernel.using(grid=1, block=4)

    return make


@pytest.fixture
def without_nvcc(monkeypatch):
    monkeypatch.setattr(nvcc, "find", lambda: None)
