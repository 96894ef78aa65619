"""Until the previous kernel has ended, a product may touch nothing but its weights, and a layer of experts nothing."""

from types import SimpleNamespace

import numpy as np
import pytest

from warpyard.launcher.devices import emulated
from warpyard.launcher.emulator import KernelError, Module
from warpyard.tile_dsl import ops
from warpyard.tile_dsl.ops.calls import prepared
from warpyard.tile_dsl.ops.products.experts import prepare_moe
from warpyard.tile_dsl.ops.products.matmul import prepare

pytestmark = pytest.mark.emulator
NOWHERE = 0


def assert_waits_first(work, monkeypatch, allowed=None):
    """Workspaces and every array but `allowed` are null pointers, and threads end where they would wait."""
    monkeypatch.setattr(emulated.Emulator, "workspace", lambda *_: SimpleNamespace(address=NOWHERE))

    def launch(kernel, arguments, in_place_of_waiting):
        monkeypatch.setattr(
            emulated, "_module", lambda ptx: Module(ptx.replace("griddepcontrol.wait;", in_place_of_waiting))
        )
        kernel(*[each if each is allowed or isinstance(each, int) else NOWHERE for each in arguments])

    assert work.launches
    for kernel, arguments in work.launches:
        launch(kernel, arguments, "exit;")
        with pytest.raises(KernelError, match="global"):
            launch(kernel, arguments, "")


@pytest.mark.parametrize(
    ("target", "m", "activations"),
    [("sm_90a", 1, None), ("sm_90a", 13, "int8"), ("sm_90a", 130, None), ("sm_90", 5, None)],
)
def test_only_weights_are_read_before_the_wait(target, m, activations, monkeypatch, rng):
    monkeypatch.setenv("WARPYARD_TARGET", target)
    x, bias, residual = (rng.standard_normal(shape).astype(np.float16) for shape in [(m, 2048), 128, (m, 128)])
    weight = ops.quantize(rng.standard_normal((128, 2048)), "int4", activations=activations)
    assert_waits_first(prepared(prepare, x, weight, bias, residual=residual), monkeypatch, weight.units)


@pytest.mark.parametrize(
    ("target", "tokens", "activations"), [("sm_90a", 3, None), ("sm_90a", 70, "int8"), ("sm_90", 3, None)]
)
def test_no_kernel_of_a_layer_of_experts_runs_ahead(target, tokens, activations, monkeypatch, rng):
    monkeypatch.setenv("WARPYARD_TARGET", target)
    x, shares = (rng.standard_normal((tokens, columns)).astype(np.float16) for columns in (1024, 2))
    shapes = (4, 256, 1024), (4, 1024, 128)
    weights = [ops.quantize(rng.standard_normal(shape), "int4", activations=activations) for shape in shapes]
    assert_waits_first(prepared(prepare_moe, x, *weights, rng.integers(4, size=(tokens, 2)), shares), monkeypatch)
