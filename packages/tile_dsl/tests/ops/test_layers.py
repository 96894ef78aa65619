import copy
import pickle
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from warpyard.core import ArgumentError, UnsupportedError
from warpyard.tile_dsl import ops

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def normal(*shape, dtype=torch.float16):
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def mlp():
    return nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 40)).to(DEVICE, torch.float16)


def quantized_mlp(dtype="int4"):
    model = mlp()
    ops.quantize_model(model, dtype)
    return model


def gpt2(vocabulary=96):
    transformers = pytest.importorskip("transformers")
    sizes = {"n_embd": 128, "n_layer": 1, "n_head": 2, "n_positions": 32, "vocab_size": vocabulary}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config).to(DEVICE, torch.float16).eval()


def error(found, expected):
    return float((found.double() - expected.double()).norm() / expected.double().norm())


def test_torch_is_imported_only_on_use():
    code = "import sys; from warpyard.tile_dsl.ops import *; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not hasattr(ops, "QuantConv")


def test_a_layer_computes_with_its_dequantised_weight():
    linear, x = mlp()[2], normal(2, 3, 128)
    layer = ops.QuantLinear.from_linear(linear, "int4")
    assert error(layer(x), x.double() @ layer.packed.dequantize().double().T + linear.bias) < 2e-3
    assert 0.01 < error(layer(x), linear(x)) < 0.1
    with pytest.raises(ArgumentError, match="convert it to float16"):
        layer(x.float())
    with torch.autocast(DEVICE, torch.float16):
        assert torch.equal(layer(x.float()), layer(x))


def test_casting_a_layer_keeps_scales_that_float16_cannot_hold():
    scales = np.full((8, 1), 1.0000001e-9, np.float32)
    weight = ops.from_codes(np.ones((8, 128), np.int8), scales, None, "int4")
    layer = copy.deepcopy(ops.QuantLinear(weight)).half().to(torch.bfloat16)
    assert np.array_equal(layer.packed.dequantize().numpy(), np.repeat(scales, 128, 1))
    assert torch.equal(layer.packed.gains, weight.to("cpu").gains)


def test_gpt2_matches_a_copy_that_has_the_dequantised_weights():
    model, tokens = gpt2(), torch.randint(96, (1, 7), device=DEVICE)
    reference, unquantised = copy.deepcopy(model), model(tokens).logits
    report = ops.quantize_model(model, "int4")
    assert len(report.quantized) == 4 and report.skipped == {"lm_head": "its weight is tied to transformer.wte.weight"}
    assert 3.5 < report.bytes_before / report.bytes_after < 4 and "skipped lm_head" in str(report)
    for name in report.quantized:
        reference.get_submodule(name).weight.copy_(model.get_submodule(name).packed.dequantize().T)
    logits = model(tokens).logits
    assert error(logits, reference(tokens).logits) < 3e-3 < error(logits, unquantised) < 0.3


def test_every_skipped_layer_is_reported_and_untouched():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    layers = {name: nn.Linear(128, 8) for name in ("shared", "named", "hooked", "broken")}
    layers |= {
        "again": layers["shared"],
        "odd": nn.Linear(100, 8),
        "short": nn.Linear(136, 8),
        "doubled": Doubled(128, 8),
    }
    layers |= {"encoder": nn.TransformerEncoderLayer(128, 2, 128), "meta": nn.Linear(128, 8, device="meta")}
    layers["hooked"].register_forward_hook(lambda *_: None)
    layers["broken"].weight[0, 0] = torch.nan
    model = nn.ModuleDict(layers)
    before = dict(model.named_modules())
    report = ops.quantize_model(model, "int4", skip="nam*")
    assert report.quantized == ["shared", "again", "short"] and model.shared is model.again
    reasons = {"named": "skip", "hooked": "hooks", "broken": "NaN|finite", "doubled": "subclass"}
    reasons |= {f"encoder.{name}": "directly" for name in ("self_attn.out_proj", "linear1", "linear2")}
    reasons |= {"meta": "meta device", "odd": "does not divide K = 100"}
    assert report.skipped.keys() == reasons.keys()
    for name, reason in reasons.items():
        assert re.search(reason, report.skipped[name]) and model.get_submodule(name) is before[name]


def test_bad_requests_change_nothing():
    model = mlp()
    for arguments, options, message in [
        ((model, "int9"), {}, "cannot have type"),
        ((model, "int4", 48), {}, "group_size is 48"),
        ((model, "int4", 0), {}, "group_size is 0"),
        ((model, "int4"), {"skip": ["0", "head"]}, "'head', which matches"),
        ((model[0], "int4"), {}, "see from_linear"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            ops.quantize_model(*arguments, **options)
    assert [type(layer) for layer in model] == [nn.Linear, nn.ReLU, nn.Linear]


def test_state_dicts_round_trip_through_safetensors(tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    saved, restored, x = quantized_mlp(), quantized_mlp("uint3"), normal(3, 128)
    assert set(saved[0].state_dict()) == {"bias", "packed.header", "packed.units", "packed.gains"}
    safetensors.save_file(saved.state_dict(), tmp_path / "modèle 1.safetensors")
    restored.load_state_dict(safetensors.load_file(tmp_path / "modèle 1.safetensors"))
    assert restored[0].weight_dtype == "int4b" and torch.equal(restored(x), saved(x))


def test_a_model_with_tied_weights_round_trips(tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    saved, restored, tokens = gpt2(), gpt2(), torch.randint(96, (1, 7), device=DEVICE)
    for model in (saved, restored):
        ops.quantize_model(model, "int4")
    safetensors.save_model(saved, tmp_path / "model.safetensors")
    safetensors.load_model(restored, tmp_path / "model.safetensors")
    assert torch.equal(restored(tokens).logits, saved(tokens).logits)


def test_bad_state_dicts_are_refused_and_leave_the_layer_whole():
    model, other = quantized_mlp(), quantized_mlp()
    layer, good = model[0], other[0].state_dict()
    before, newer = copy.deepcopy(layer.state_dict()), good["packed.header"].clone()
    newer[0] = 99
    for state, message in [
        (other[2].state_dict(), r"shape \(40, 128\)"),
        (good | {"packed.header": newer}, "packing version 99"),
        (good | {"packed.units": good["packed.units"][..., 1:]}, "damaged"),
        ({"bias": before["bias"], "weight": normal(128, 128)}, "Missing key.*packed.header"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            layer.load_state_dict(state)
        assert all(torch.equal(array, before[name]) for name, array in layer.state_dict().items())


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
def test_compiles_into_one_graph_for_any_number_of_tokens(backend):
    model = quantized_mlp()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for tokens in (2, 7):
        x = normal(tokens, 128)
        assert torch.equal(compiled(x), model(x))


@pytest.mark.gpu
def test_a_cuda_graph_sees_new_inputs_and_newly_loaded_weights():
    model, other, x, graph = quantized_mlp(), quantized_mlp(), normal(4, 128), torch.cuda.CUDAGraph()
    model(x)
    with torch.cuda.graph(graph):
        y = model(x)
    x.normal_()
    model.load_state_dict(other.state_dict())
    graph.replay()
    assert torch.equal(y, other(x))


def test_the_example_reports_both_perplexities(tmp_path, capsys):
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1, "b": 2, "c": 3}, unk_token="?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="?").save_pretrained(tmp_path)
    model, tokens = gpt2(vocabulary=4), torch.tensor([[1, 2, 3, 3, 1, 2]], device=DEVICE)
    model.save_pretrained(tmp_path)
    (tmp_path / "à lire.txt").write_bytes(b"\xef\xbb\xbfa b c\r\nc a b\r\n")
    example = runpy.run_path(str(Path(__file__).parents[4] / "examples/quantization/language_model.py"))
    example["main"](["--model", str(tmp_path), "--text", str(tmp_path / "à lire.txt"), "--prompt=a b", "--tokens=2"])
    plain, quantised = map(float, re.findall(r"perplexity (\S+) over 6 tokens", capsys.readouterr().out))
    assert plain == pytest.approx(float(model(tokens, labels=tokens).loss.exp()), abs=0.01)
    assert quantised == pytest.approx(plain, rel=0.1)


def test_repeated_calls_follow_the_input_and_the_bias():
    layer, wide = quantized_mlp()[2], normal(3, 256)
    for x in (wide[:, :128], normal(3, 128), normal(3, 128), wide[:, 128:], normal(4, 128), normal(4, 128)):
        for _ in range(2):
            assert torch.equal(layer(x), ops.quantized_matmul(x, layer.packed, layer.bias))
    layer.bias.data = normal(40)
    assert torch.equal(layer(x), ops.quantized_matmul(x, layer.packed, layer.bias))
    layer.bias.data = normal(39)
    with pytest.raises(ArgumentError, match="bias"):
        layer(x)


CASTS = {
    "type": lambda model: model.type(torch.float16),
    "type by name": lambda model: model.type(f"torch.{'cuda.' * (DEVICE == 'cuda')}HalfTensor"),
    "double and back": lambda model: model.type(torch.float64).half(),
    "to": lambda model: model.float().to(DEVICE, torch.float16),
    "like": lambda model: model.to(normal(1)),
    "away and back": lambda model: model.cpu().type(torch.float32).to(DEVICE).half(),
    "shared": lambda model: model.share_memory(),
    "channels last": lambda model: model.to(memory_format=torch.channels_last),
    "pickled": lambda model: pickle.loads(pickle.dumps(model)),
}


@pytest.mark.parametrize("cast", CASTS)
def test_no_cast_or_move_changes_a_packed_weight(cast):
    model, x = quantized_mlp(), normal(3, 128)
    expected, units = model(x), model[0].units.clone()
    model = CASTS[cast](model)
    assert model[0].units.dtype == torch.int32 and torch.equal(model[0].units, units)
    assert torch.equal(model(x), expected)


def test_a_layer_on_the_meta_device_takes_a_state_dict():
    saved, x = quantized_mlp(), normal(3, 128)
    for fill, options in [(lambda model: model.to_empty(device=DEVICE), {}), (lambda model: model, {"assign": True})]:
        model = fill(quantized_mlp().to("meta"))
        model.load_state_dict(saved.state_dict(), **options)
        assert torch.equal(model(x), saved(x))


def test_arrays_that_other_code_has_converted_are_refused():
    model, x = quantized_mlp(), normal(3, 128)
    model(x)
    for name in ("gains", "units"):
        broken = copy.deepcopy(model)
        broken(x)
        getattr(broken[0], name).data = getattr(broken[0], name).half()
        with pytest.raises(ArgumentError, match=f"{name} were converted to torch.float16"):
            broken(x)


def test_the_weight_can_be_read_and_not_written():
    layer = quantized_mlp()[2].to(torch.bfloat16)
    values = layer.packed.dequantize().bfloat16()
    assert (layer.weight.shape, layer.weight.dtype) == ((40, 128), torch.bfloat16)
    assert torch.equal(layer.weight.data[3:], values[3:]) and torch.equal(torch.cat([layer.weight.detach()]), values)
    with torch.enable_grad():
        x = normal(2, 128, dtype=torch.bfloat16).requires_grad_()
        found, expected = (torch.autograd.grad((x @ each.T).sum(), x)[0] for each in (layer.weight, values))
    assert error(found, expected) < 1e-2 and layer.weight.T.reshape(-1).tolist() == values.T.reshape(-1).tolist()
    with torch.inference_mode():
        assert torch.equal(layer.weight.T.float() + 0, values.T.float())
    for write in (
        lambda w: w.mul_(2),
        lambda w: w.T[:3].zero_(),
        lambda w: setattr(w, "data", values),
        lambda w: w.data.__setitem__(0, 1.0),
    ):
        with pytest.raises(UnsupportedError, match="cannot be changed"):
            write(layer.weight)


@pytest.mark.parametrize("compiled", [False, True])
def test_gradients_reach_the_input_and_the_bias(compiled):
    layer, grad = quantized_mlp()[2], normal(2, 3, 40)
    x, bias = normal(2, 3, 128).requires_grad_(), layer.bias.requires_grad_()
    with torch.enable_grad():
        (torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer)(x).backward(grad)
    assert error(x.grad, grad.double() @ layer.packed.dequantize().double()) < 2e-3
    assert error(bias.grad, grad.double().sum((0, 1))) < 2e-3
