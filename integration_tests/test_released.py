"""Files written by every release so far still open, whole."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from warpyard import launcher
from warpyard.launcher import capture, cli
from warpyard.tile_dsl import float8_e4m3, ops

RELEASED = Path(__file__).parent / "released"


def stored(pattern):
    paths = sorted(RELEASED.glob(f"*/{pattern}"))
    assert paths, pattern
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(RELEASED)))


def saxpy_arguments(kernel):
    x, y = launcher.to_device(np.arange(77, dtype=np.float32)), launcher.to_device(np.ones(77, np.float32))
    return [x, y, 0.5, 77][: len(kernel.artifact.signature)]


@stored("*.wyk")
def test_artifacts(path):
    kernel = launcher.load(path)
    configs = {variant.config for variant in kernel.artifact.variants}
    assert len(configs) >= 2
    for config in configs:
        args = saxpy_arguments(kernel)
        kernel.using(config=config)(*args)
        np.testing.assert_array_equal(args[1].numpy(), 1 + np.arange(77) / 2)


@stored("*.wisdom")
def test_wisdom(path, monkeypatch):
    monkeypatch.setenv("KERNEL_LAUNCHER_WISDOM", str(path.parent))
    kernel, (record,) = launcher.load(path.with_name("tile_dsl.wyk")), launcher.read_wisdom(path)
    assert kernel.variant(*saxpy_arguments(kernel)).config == record["config"] != kernel.artifact.space.default_config()


@pytest.mark.emulator
@stored("*.json")
def test_captures(path):
    captured = capture.load(path)
    x, y, alpha, *_ = args = captured.arguments()
    wanted = alpha * x.astype(np.float64) + y
    captured.kernel()(*args)
    np.testing.assert_array_equal(y, captured.outputs()[1])
    np.testing.assert_array_equal(y, wanted.astype(np.float32))


@stored("*.json")
def test_captures_through_the_command(path, capsys):
    for command in (["inspect"], ["replay", "--check"]):
        with pytest.raises(SystemExit, match="0"):
            cli.main([*command, str(path)])
    assert capsys.readouterr().out.endswith("y: as captured\n")


@stored("*.safetensors")
def test_packed_weights(path):
    state = load_file(path)
    meaning = state.pop("meaning")
    weight = ops.QuantizedWeight.from_state_dict(state)
    np.testing.assert_array_equal(launcher.to_numpy(weight.dequantize()), meaning)
    x = np.random.default_rng(0).integers(-127, 128, (3, meaning.shape[-1])) / 128
    x[:, 0] = 127 / 128  # So that int8 activations keep it exactly.
    if weight.activations == float8_e4m3:
        x = np.trunc(x * 8) / 8  # These, over their peak of 7 / 8 and times 448, are fp8 numbers.
    tokens = launcher.to_device(x.astype(np.float16))
    if meaning.ndim == 3:
        got, meaning = ops.grouped_matmul(tokens, weight, launcher.to_device(np.array([0, 0, 3]))), meaning[1]
    else:
        got = ops.quantized_matmul(tokens, weight)
    got, wanted = launcher.to_numpy(got), x @ meaning.T
    assert np.linalg.norm(got - wanted) <= 2e-3 * np.linalg.norm(wanted)


@stored("model")
def test_saved_models(path):
    torch, models = pytest.importorskip("torch"), pytest.importorskip("warpyard.tile_dsl.models")
    model, meaning = models.load(path), load_file(path / "meaning.safetensors")
    layers = [(name, model.get_submodule(name)) for name in meaning]
    for pickled in path.glob("*.pt"):
        layers += torch.load(pickled, weights_only=False).items()
    for name, layer in layers:
        np.testing.assert_array_equal(layer.packed.dequantize().cpu().numpy(), meaning[name])
    for name, layer in layers[len(meaning) :]:
        x = torch.ones(1, layer.in_features, dtype=torch.float16, device=model.device)
        assert torch.equal(layer.to(model.device)(x), model.get_submodule(name)(x))
