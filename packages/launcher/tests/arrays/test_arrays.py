import ml_dtypes
import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import DeviceError


@pytest.mark.parametrize(
    "kind", [np.bool_, np.int8, np.uint64, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
)
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7)])
def test_round_trip(kind, shape):
    host = np.random.default_rng(0).integers(0, 9, shape).astype(kind)
    back = launcher.to_device(host.T).numpy()
    assert (back.dtype, back.shape, back.tobytes()) == (host.dtype, host.T.shape, host.T.tobytes())


def test_torch_shares_our_memory_and_keeps_it_alive():
    torch = pytest.importorskip("torch")
    ours = launcher.to_device(np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16))
    theirs = torch.from_dlpack(ours)
    theirs += 1
    assert ours.numpy().tolist() == [[1, 2, 3], [4, 5, 6]]
    del ours
    launcher.zeros(6)
    assert (theirs.dtype, theirs.tolist()) == (torch.bfloat16, [[1, 2, 3], [4, 5, 6]])
    assert launcher.to_numpy(theirs.T[1:]).tolist() == [[2, 5], [3, 6]]


def test_an_array_with_only_dlpack_is_an_argument(make_scale):
    class Foreign:
        def __init__(self, inner):
            self.inner = inner

        def __dlpack__(self, **options):
            return self.inner.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.inner.__dlpack_device__()

    x, y = launcher.to_device(np.arange(5, dtype=np.float32)), launcher.zeros(5)
    make_scale([32])(Foreign(x), Foreign(y), 2.0)
    assert y.numpy().tolist() == [0, 2, 4, 6, 8]


@pytest.mark.emulator
def test_the_emulator_is_not_timed():
    with pytest.raises(DeviceError, match="measures no GPU time"):
        launcher.benchmark(lambda: None)
