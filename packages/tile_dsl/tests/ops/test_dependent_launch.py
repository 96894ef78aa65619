"""Until the previous kernel has ended, a product may touch nothing but its weights."""

import numpy as np
import pytest

from warpyard.launcher.devices import emulated
from warpyard.launcher.emulator import KernelError, Module
from warpyard.tile_dsl import ops
from warpyard.tile_dsl.ops.calls import prepared
from warpyard.tile_dsl.ops.products.matmul import prepare

pytestmark = pytest.mark.emulator
NOWHERE = 0


@pytest.mark.parametrize(
    ("target", "m", "activations"),
    [("sm_90a", 1, None), ("sm_90a", 13, "int8"), ("sm_90a", 130, None), ("sm_90", 5, None)],
)
def test_only_weights_are_read_before_the_wait(target, m, activations, monkeypatch, rng):
    """Every other array is a null pointer, and threads end where they would wait."""
    monkeypatch.setenv("WARPYARD_TARGET", target)
    x, bias, residual = (rng.standard_normal(shape).astype(np.float16) for shape in [(m, 2048), 128, (m, 128)])
    weight = ops.quantize(rng.standard_normal((128, 2048)), "int4", activations=activations)
    kernel, arguments = prepared(prepare, x, weight, bias, residual=residual).launches[-1]

    def launch(in_place_of_waiting):
        monkeypatch.setattr(
            emulated, "_module", lambda ptx: Module(ptx.replace("griddepcontrol.wait;", in_place_of_waiting))
        )
        kernel(NOWHERE, arguments[1], *[NOWHERE] * 6, *arguments[8:])

    launch("exit;")
    with pytest.raises(KernelError, match="global"):
        launch("")
