import ml_dtypes
import numpy as np
import pytest

from warpyard import launcher
from warpyard.core import ArgumentError, DeviceError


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


class Foreign:
    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()


def test_an_array_with_only_dlpack_is_an_argument(make_scale):
    x, y = launcher.to_device(np.arange(5, dtype=np.float32)), launcher.zeros(5)
    make_scale([32])(Foreign(x), Foreign(y), 2.0)
    assert y.numpy().tolist() == [0, 2, 4, 6, 8]


@pytest.mark.emulator
def test_the_emulator_is_not_timed():
    with pytest.raises(DeviceError, match="measures no GPU time"):
        launcher.benchmark(lambda: None)


@pytest.mark.emulator
def test_a_read_only_array_with_only_dlpack_is_an_input_and_no_output(make_scale):
    frozen, y, scale = np.arange(5, dtype=np.float32), np.zeros(5, np.float32), make_scale([32])
    frozen.flags.writeable = False
    scale(Foreign(frozen), y, 2.0)
    assert y.tolist() == launcher.to_numpy(Foreign(frozen * 2)).tolist() == [0, 2, 4, 6, 8]
    with pytest.raises(ArgumentError, match="read-only"):
        scale(y, Foreign(frozen), 2.0)


def test_a_producer_from_before_dlpack_1():
    class Old(Foreign):
        def __dlpack__(self, stream=None):
            return self.inner.__dlpack__(stream=stream)

    assert launcher.to_numpy(Old(np.arange(3))).tolist() == [0, 1, 2]


@pytest.mark.emulator
def test_tensors_without_memory_are_refused(make_scale):
    torch = pytest.importorskip("torch")
    from torch._subclasses import FakeTensorMode

    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *args, **kwargs: NotImplemented)

    def shrunk(nbytes, start=0):
        tensor = torch.ones(start + 4)[start:]
        tensor.untyped_storage().resize_(nbytes)
        return tensor

    def refuse(tensor):
        for use in launcher.to_numpy, launcher.to_device, lambda x: make_scale([32])(x, torch.ones(4), 1.0):
            with pytest.raises(ArgumentError, match="no memory of its own|has been shrunk"):
                use(tensor)
        return torch.zeros(())

    refuse(torch.Tensor._make_wrapper_subclass(Wrapper, (4,)))
    refuse(torch.Tensor._make_wrapper_subclass(Wrapper, (4,), (1,), storage_offset=64))
    refuse(FakeTensorMode().from_tensor(torch.ones(4)))
    refuse(torch._efficientzerotensor(4))
    for tensor in shrunk(0), shrunk(0, start=64), shrunk(8), shrunk(16, start=1):
        refuse(tensor)
    for transform in torch.vmap, torch.func.grad, torch.func.functionalize:
        transform(refuse)(torch.ones(4, 4))
    assert launcher.to_numpy(torch.ones(3, 0)).shape == (3, 0)
