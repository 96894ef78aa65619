"""The kernels that inspect memory on a GPU, and the NumPy code that does so on the host, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warpyard import launcher
from warpyard.core import Argument, ArraySpec, dtype
from warpyard.launcher import devices
from warpyard.launcher.arrays import view_of
from warpyard.launcher.tuning.bench.inspection import HostInspector, KernelInspector, as_real
from warpyard.launcher.tuning.bench.layout import lay_out
from warpyard.launcher.tuning.bench.snapshot import Snapshot

TYPES = ["float64", "float32", "float16", "bfloat16", "float8_e4m3", "float8_e5m2", "int64", "uint8", "complex64"]
CUTS = [lambda a: a, lambda a: a.T, lambda a: a[::-1, :, 1::2], lambda a: a[1, 2, 3, ...]]


@pytest.fixture(scope="module", params=["host", "kernels"])
def place(request):
    device = devices.emulator() if request.param == "host" else devices.named()
    return device, HostInspector() if request.param == "host" else KernelInspector(device)


def upload(device, whole, cut):
    held, part = launcher.to_device(whole, device), view_of(cut(whole))
    address = held.address + part.address - whole.ctypes.data
    return held, as_real(ArraySpec(part.shape, part.dtype, part.strides, address))


def real(array):
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


@settings(max_examples=40)
@given(st.sampled_from(TYPES), st.sampled_from(CUTS), st.integers(0, 99))
def test_comparing_poisoning_and_copying(place, name, cut, seed):
    (device, inspector), random, element = place, np.random.default_rng(seed), dtype(name)
    choices = [0, 1, 1.25, 2, 64, 72] + [-0.0, np.nan, np.inf, -np.inf] * (not element.is_integer)
    hosts = [random.choice(choices, (3, 5, 21)).astype(element.numpy) for _ in range(3)]
    held, (actual, expected, original) = zip(*(upload(device, host, cut) for host in hosts), strict=True)
    a, e, o = (real(cut(host)).astype(float).ravel() for host in hosts)

    def wrong(values):
        return values != e if element.is_integer else ~np.isclose(values, e, 0.12, 0.2, equal_nan=True)

    found = inspector.compare(actual, expected, original, 0.12, 0.2)
    assert (found.wrong, found.first_wrong) == (wrong(a).sum(), next(iter(np.flatnonzero(wrong(a))), None))
    assert found.unchanged == (a.view("u8") == o.view("u8")).sum()
    if len(sizes := np.abs(e[np.isfinite(e) & (e != 0)])) and not element.is_integer:
        assert 1 <= found.typical / np.exp(np.log(sizes).mean()) <= 2.0001

    inspector.assign(actual, None)
    assert inspector.compare(actual, original, original, poisoned=True).wrong == 0
    if name != "float8_e4m3":  # Its only NaN is the poison, and expected poison is no gap.
        found = inspector.compare(actual, expected, original, 0.12, 0.2, poisoned=True)
        assert (found.unwritten, found.wrong) == (a.size, wrong(o).sum())
    inspector.assign(actual, original)
    cut(hosts[0])[...] = cut(hosts[2])
    assert held[0].numpy().tobytes() == hosts[0].tobytes()


def test_a_digest_sees_one_bit_and_a_swap(place):
    device, inspector = place
    words = np.arange(700, dtype="u8")
    flipped, swapped = words.copy(), words.copy()
    flipped[-1] ^= 1 << 63
    swapped[[3, 4]] = 4, 3
    held = [launcher.to_device(each, device) for each in (words, words, flipped, swapped)]
    digests = [inspector.digest(each.address, each.nbytes) for each in held]
    assert digests[0] == digests[1] and len(set(digests)) == 3


slices = st.builds(slice, st.integers(0, 39), st.none() | st.integers(0, 39), st.sampled_from([1, 2, -1, -3]))


@given(st.lists(slices, min_size=1, max_size=4))
def test_copies_keep_content_strides_alignment_and_aliasing(cuts):
    whole = np.arange(40, dtype="f")
    arrays = {f"a{at}": view_of(whole[cut]) for at, cut in enumerate(cuts)}
    layout, pieces = lay_out([Argument(name, "array") for name in arrays], arrays, {})
    snapshot = Snapshot(devices.emulator(), layout.nbytes, pieces)
    specs = layout.arguments(snapshot.memory.address)
    copies = {name: launcher.arrays.dlpack.host_array(spec, snapshot, spec.dtype) for name, spec in specs.items()}
    for name, view in arrays.items():
        assert (specs[name].strides, specs[name].alignment) == (view.strides, view.alignment)
        copies[name] += 100
        view.owner[...] += 100
    for name, view in arrays.items():
        np.testing.assert_array_equal(copies[name], view.owner)
