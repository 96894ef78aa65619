"""Each reader, on checkpoints that the format's own library wrote, or that are packed here bit by bit."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from warpyard.core import ArtifactError
from warpyard.tile_dsl import models

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
DOWN = "model.layers.0.mlp.down_proj"


def stream(fields, bits, less=0):
    """Rows of fields as rows of int32 words, by way of Python's integers. `less` is taken from each word."""
    rows = [sum(int(field) << at * bits for at, field in enumerate(row)) for row in fields.tolist()]
    words = [[(row >> 32 * at) - less & 0xFFFFFFFF for at in range(-(-fields.shape[1] * bits // 32))] for row in rows]
    return torch.from_numpy(np.array(words, np.uint32).view(np.int32))


def nibbles(codes):
    return (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8)


def gptq(bits, size, version="gptq", ordered=False, symmetric=False):
    def pack(n, k):
        groups = torch.arange(k) // (k if size == -1 else size)
        groups = groups[torch.randperm(k)] if ordered else groups
        codes, scales = torch.randint(1 << bits, (n, k)), (torch.rand(n, int(groups.max()) + 1) / 50).half()
        zeros = torch.full(scales.shape, 1 << bits - 1) if symmetric else torch.randint(1 << bits, scales.shape)
        zeros[::3] *= symmetric  # Zero points of 0 are where writers of version 1 borrow.
        if version == "gptq_v2":
            stored = stream(zeros.T, bits)
        elif bits == 3:
            stored = stream((zeros.T - 1) % 8, bits)
        else:
            stored = stream(zeros.T, bits, {2: 0x55555555, 4: 0x11111111, 8: 0x01010101}[bits])
        tensors = {"qweight": stream(codes, bits).T, "qzeros": stored, "scales": scales.T, "g_idx": groups.int()}
        return tensors, (codes - zeros[:, groups]) * scales[:, groups].float()

    config = {"bits": bits, "group_size": size, "checkpoint_format": version, "desc_act": ordered, "sym": symmetric}
    return {"quant_method": "gptq", **config}, pack


def awq(n, k):
    codes, zeros, scales = (
        torch.randint(16, (k, n)),
        torch.randint(16, (k // 64, n)),
        torch.rand(k // 64, n).half() / 50,
    )
    order = torch.arange(n).view(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].flatten()
    tensors = {"qweight": stream(codes[:, order], 4), "qzeros": stream(zeros[:, order], 4), "scales": scales}
    return tensors, ((codes - zeros.repeat_interleave(64, 0)) * scales.float().repeat_interleave(64, 0)).T


def block_fp8(n, k):
    codes, scales = torch.randn(n, k).to(torch.float8_e4m3fn), torch.rand(-(-n // 128), -(-k // 128))
    return {"weight": codes, "weight_scale_inv": scales}, codes.float() * torch.kron(scales, torch.ones(128, 128))[
        :n, :k
    ]


def modelopt(n, k):
    codes, scales = torch.randint(16, (n, k)), (torch.rand(n, k // 16) * 400 + 8).to(torch.float8_e4m3fn)
    factor = torch.rand(()) / 1e4
    tensors = {"weight": nibbles(codes), "weight_scale": scales, "weight_scale_2": factor, "input_scale": factor * 2}
    return tensors, E2M1[codes] * (scales.float() * factor).repeat_interleave(16, 1)


def bitsandbytes(kind, nested):
    def pack(n, k):
        functional = pytest.importorskip("bitsandbytes.functional")
        data, state = functional.quantize_4bit(torch.randn(n, k), quant_type=kind, compress_statistics=nested)
        tensors = {f"weight.{name}": each for name, each in state.as_dict(packed=True).items()}
        return {"weight": data, **tensors}, functional.dequantize_4bit(data, state)

    return {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": kind}, pack


FORMATS = {
    "gptq": gptq(4, 128),
    "gptq, symmetric": gptq(4, 32, symmetric=True),
    "gptq, act-order": gptq(4, 32, ordered=True),
    "gptq, 2 bits": gptq(2, 64),
    "gptq, 3 bits": gptq(3, 96),
    "gptq, 8 bits": gptq(8, -1),
    "gptq v2": gptq(4, 64, "gptq_v2"),
    "awq": ({"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM", "zero_point": True}, awq),
    "fp8": ({"quant_method": "fp8", "weight_block_size": [128, 128], "activation_scheme": "dynamic"}, block_fp8),
    "modelopt": ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, modelopt),
    "nf4": bitsandbytes("nf4", False),
    "nf4, nested": bitsandbytes("nf4", True),
    "fp4": bitsandbytes("fp4", False),
}


def edit(folder, tensors=lambda state: None, **settings):
    state, config = load_file(folder / "model.safetensors"), json.loads((folder / "config.json").read_text())
    tensors(state)
    save_file({name: each.contiguous().clone() for name, each in state.items()}, folder / "edited", {"format": "pt"})
    (folder / "edited").replace(folder / "model.safetensors")
    config["quantization_config"] = config.get("quantization_config", {}) | settings
    (folder / "config.json").write_text(json.dumps(config))


@pytest.fixture
def checkpoint(tiny, tmp_path):
    """Writes a checkpoint in a format, and gives the model of transformers that has the same values."""

    def write(name, family="llama", **changes):
        (settings, pack), floats, packed = FORMATS[name], tmp_path / "floats", tmp_path / "packed"
        model = tiny(family, num_hidden_layers=1, **{"intermediate_size": 192} | changes)
        model.save_pretrained(packed)
        model.float().save_pretrained(floats)
        plain = load_file(floats / "model.safetensors")

        def quantise(state):
            for key in [key for key in state if key.endswith(("_proj.weight", "w1.weight", "w2.weight", "w3.weight"))]:
                tensors, plain[key] = pack(*state.pop(key).shape)
                state.update({key.removesuffix("weight") + name: each for name, each in tensors.items()})

        edit(packed, quantise, **settings)
        return packed, type(model).from_pretrained(None, config=model.config, state_dict=plain, dtype=torch.float32)

    return write


def assert_same_values(found, expected, rtol=0.0):
    torch.testing.assert_close(found.cpu().state_dict(), expected.cpu().state_dict(), rtol=rtol, atol=0)


@pytest.mark.parametrize("name", FORMATS)
def test_weights_are_held_exactly_and_survive_saving(checkpoint, dequantized, name, tmp_path):
    folder, expected = checkpoint(name)
    model = models.load(folder)
    assert len(model.hf_quantizer.report.quantized) == 7
    assert_same_values(dequantized(model), expected)
    model.save_pretrained(tmp_path / "again")
    assert_same_values(dequantized(models.load(tmp_path / "again")), expected)


@pytest.mark.full
@pytest.mark.parametrize(("name", "family"), [("gptq, act-order", "llama"), ("nf4", "llama"), ("awq", "mixtral")])
def test_a_loaded_model_computes_with_those_values(checkpoint, error, name, family):
    folder, expected = checkpoint(name, family, intermediate_size=128)
    model, tokens = models.load(folder), torch.randint(96, (1, 5))
    with torch.no_grad():
        assert error(model(tokens.to(model.device)).logits.cpu(), expected(tokens).logits) < 2e-2
    assert model.forward.calls == 1


@pytest.mark.parametrize(
    ("name", "family"), [("gptq", "mixtral"), ("awq", "qwen3_moe"), ("fp8", "qwen3_moe"), ("modelopt", "mixtral")]
)
def test_files_with_a_matrix_for_each_expert(checkpoint, dequantized, name, family):
    folder, expected = checkpoint(name, family)
    model = models.load(folder)
    assert "model.layers.0.mlp.experts" in model.hf_quantizer.report.quantized
    assert_same_values(dequantized(model), expected)


def test_blocks_of_bitsandbytes_may_cross_rows(checkpoint, dequantized):
    folder, expected = checkpoint("nf4", intermediate_size=96)
    assert_same_values(dequantized(models.load(folder)), expected)


def test_the_experts_of_gpt_oss(tiny, dequantized, tmp_path):
    convert = transformers.integrations.mxfp4.convert_moe_packed_tensors
    expected = tiny("gpt_oss", torch.bfloat16, intermediate_size=96)
    expected.save_pretrained(tmp_path)

    def quantise(state):
        for key in [key for key in state if key.endswith("_proj")]:
            experts, k, n = state.pop(key).shape
            blocks = state[f"{key}_blocks"] = torch.randint(256, (experts, n, k // 32, 16), dtype=torch.uint8)
            scales = state[f"{key}_scales"] = torch.randint(118, 124, (experts, n, k // 32), dtype=torch.uint8)
            expected.get_parameter(key).data.copy_(convert(blocks, scales))

    edit(tmp_path, quantise, quant_method="mxfp4")
    assert_same_values(dequantized(models.load(tmp_path)), expected.float())


SCHEMES = ["W4A16", "W4A16_ASYM", "W3A16", "W8A16", "W8A8", "FP8", "FP8_DYNAMIC", "FP8_BLOCK", "MXFP4A16", "NVFP4"]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_compressed_tensors_against_its_own_library(tiny, dequantized, tmp_path, scheme):
    library = pytest.importorskip("compressed_tensors")
    from compressed_tensors import quantization

    model = tiny(dtype=torch.float32, num_hidden_layers=1, intermediate_size=256, head_dim=128).cpu()
    for parameter in model.parameters():
        parameter.data = parameter.data.bfloat16().float()
    config = quantization.QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    for name, each in model.named_parameters():
        if name.endswith("weight_scale") and scheme in ("MXFP4A16", "NVFP4"):
            each.data = 2.0 ** torch.randint(-6, -2, each.shape) * (96 if scheme == "NVFP4" else 1)
        elif name.endswith("scale"):
            each.data = torch.rand(each.shape) / 50 + (70 if "global" in name else 0.01)
        elif name.endswith("zero_point"):
            each.data = (torch.randint(-8, 8, each.shape) * (scheme == "W4A16_ASYM")).to(each.dtype)
    compressor = library.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)
    compressor.decompress_model(model)
    loaded = models.load(tmp_path)
    for name, found in dequantized(loaded).cpu().state_dict().items():
        expected = model.get_parameter(name).data  # The library gives 4-bit floats as bfloat16.
        torch.testing.assert_close(found.to(expected.dtype), expected, rtol=3e-7 * (scheme == "NVFP4"), atol=0)
    activations = loaded.get_submodule(DOWN).packed.activations
    assert str(activations) == {"W8A8": "int8", "FP8_DYNAMIC": "float8_e4m3"}.get(scheme, "None")


def changed(name, change):
    return lambda state: state.update({name: change(state.get(name))})


@pytest.mark.parametrize(
    ("tensors", "settings", "message"),
    [
        (lambda state: state.pop(f"{DOWN}.qzeros"), {}, f"lacks the tensor {DOWN}.qzeros"),
        (lambda state: state.pop("model.norm.weight"), {}, "lacks the tensor model.norm.weight"),
        (lambda state: [state.pop(key) for key in list(state) if DOWN in key], {}, f"lacks the tensor {DOWN}"),
        (changed(f"{DOWN}.scales", lambda old: old[:1]), {}, f"{DOWN}.scales has shape"),
        (changed("model.norm.weight", lambda old: old[1:]), {}, "model.norm.weight has shape"),
        (changed(f"{DOWN}.qweight", lambda old: old.short()), {}, f"{DOWN}.qweight has type I16"),
        (changed(f"{DOWN}.scales", lambda old: old / 0), {}, f"{DOWN}: scales holds NaN"),
        (changed(f"{DOWN}.g_idx", lambda old: old * 0), {}, f"{DOWN}.g_idx does not give"),
        (changed(f"{DOWN}.rotation", lambda old: torch.ones(2)), {}, f"{DOWN}.rotation is not part"),
        (changed("model.embed_tokens.qweight", lambda old: torch.ones(2)), {}, "embed_tokens.qweight is part"),
        (len, {"checkpoint_format": "marlin"}, "checkpoint_format is 'marlin'"),
        (len, {"bits": 8}, "qweight has shape"),
        (len, {"dynamic": {"+:.*": {"bits": 8}}}, "dynamic is"),
        (len, {"quant_method": "awq", "version": "gemv"}, "version is 'gemv'"),
        (len, {"quant_method": "bitsandbytes", "load_in_8bit": True}, "load_in_8bit is True"),
        (len, {"quant_method": "hqq"}, "quant_method is 'hqq'"),
    ],
)
def test_a_faulty_checkpoint_is_refused_by_name(checkpoint, tensors, settings, message):
    folder, _ = checkpoint("gptq")
    edit(folder, tensors, **settings)
    with pytest.raises(ArtifactError, match=message):
        models.load(folder)
