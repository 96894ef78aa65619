import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[4] / "examples/quantization/gptq.py"


def words_of(numbers, bits):
    """Packs each row with Python's long integers, lowest bits first."""
    rows = [sum(int(number) << bits * at for at, number in enumerate(row)) for row in numbers]
    return np.array([np.frombuffer(row.to_bytes(numbers.shape[1] * bits // 8, "little"), np.int32) for row in rows])


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_gptq_layers_keep_their_values(bits):
    rng = np.random.default_rng(bits)
    codes, zeros = rng.integers(0, 2**bits, (256, 32)), rng.integers(1, 2**bits + 1, (4, 32))
    scales, groups = rng.uniform(0.001, 0.1, (4, 32)).astype(np.float16), rng.permutation(256) // 64
    layer = {"qweight": words_of(codes.T, bits).T, "qzeros": words_of(zeros - 1, bits), "scales": scales}
    weight, order = runpy.run_path(str(EXAMPLE))["from_gptq"]({**layer, "g_idx": groups})
    expected = (codes - zeros[groups]) * scales[groups].astype(np.float64)
    np.testing.assert_array_equal(weight.dequantize(), expected[order].T)


def test_the_example_runs_a_layer_from_a_file(tmp_path, monkeypatch, capsys):
    safetensors = pytest.importorskip("safetensors.numpy")
    example = runpy.run_path(str(EXAMPLE))
    layer = example["made_up_layer"](k=256, n=64)
    safetensors.save_file({f"mlp.up.{name}": array for name, array in layer.items()}, tmp_path / "model.safetensors")
    monkeypatch.setattr("sys.argv", ["gptq.py", str(tmp_path / "model.safetensors"), "mlp.up"])
    example["main"]()
    assert float(capsys.readouterr().out.split()[-1]) <= 2e-3
