"""Quantising whole models, as they are read or afterwards, and saving them."""

import copy
import json
import subprocess
import sys

import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM

from warpyard.core import ArgumentError, ArtifactError, UnsupportedError
from warpyard.tile_dsl import models, ops
from warpyard.tile_dsl.ops.layers import quantizer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BOUND = 8e-3


def tokens():
    return torch.randint(1, 96, (1, 5), generator=torch.Generator().manual_seed(0)).to(DEVICE)


def assert_same_state(found, expected):
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("family", "layers"), [("qwen2", 14), ("mixtral", 10), ("gpt_oss", 10), ("gpt2", 8)])
def test_streaming_gives_what_quantize_model_gives_and_both_round_trip(tiny, tmp_path, family, layers):
    model = tiny(family, torch.bfloat16)
    model.save_pretrained(tmp_path / "modèle 1", max_shard_size="100KB")
    config = models.WarpyardConfig("uint3", 64)
    streamed = AutoModelForCausalLM.from_pretrained(
        tmp_path / "modèle 1", quantization_config=config, device_map="auto"
    )
    report = ops.quantize_model(model, "uint3", 64, skip="lm_head", method="search")
    assert streamed.hf_quantizer.report.quantized == report.quantized and len(report.quantized) == layers
    assert_same_state(streamed, model)
    for name, saved in {"streamed": streamed, "in memory": model}.items():
        saved.save_pretrained(tmp_path / name, max_shard_size="50KB")
        loaded, notes = AutoModelForCausalLM.from_pretrained(tmp_path / name, output_loading_info=True)
        assert not any(notes.values())
        assert_same_state(loaded, model)


@pytest.mark.gpu
@torch.no_grad()
def test_a_device_map_with_several_places(tiny, tmp_path):
    """accelerate takes two spellings of one GPU for two, and so adds its hooks."""
    tiny().save_pretrained(tmp_path / "plain")
    places = {"model.embed_tokens": 0, "model.layers.0": 0, "model.rotary_emb": 0, "model.layers.1": "cuda:0"}
    places |= {"model.norm": "cuda:0", "lm_head": "cuda:0"}
    whole = models.load(tmp_path / "plain", "int4")
    whole.save_pretrained(tmp_path / "packed")
    for folder, weights in [("plain", "int4"), ("packed", None)]:
        spread = models.load(tmp_path / folder, weights, device_map=places)
        assert "hooks" in str(spread.optimization)
        assert_same_state(spread, whole)
        torch.testing.assert_close(spread(tokens().cpu()).logits.cuda(), whole(tokens()).logits, rtol=0.02, atol=0.02)


def test_only_one_float_weight_is_held_at_a_time(tiny, tmp_path, monkeypatch):
    tiny().save_pretrained(tmp_path)
    pack, held = quantizer.WarpyardQuantizer.pack, []

    def counting(self, model, name, floats):
        held.append(sum(each.numel() for key, each in model.named_parameters() if "proj" in key and not each.is_meta))
        return pack(self, model, name, floats)

    monkeypatch.setattr(quantizer.WarpyardQuantizer, "pack", counting)
    models.load(tmp_path, "int4")
    assert held == [0] * 14


@pytest.mark.full
def test_without_warpyard_a_saved_folder_raises(tiny, tmp_path):
    for family, skip in [("llama", ()), ("mixtral", ["*_proj", "lm_head"])]:
        model = tiny(family)
        ops.quantize_model(model, "int4", skip=skip)
        model.save_pretrained(tmp_path / family)
    code = """
import sys, pathlib, pytest, transformers
for folder in pathlib.Path(sys.argv[1]).iterdir():
    with pytest.raises(RuntimeError, match="mismatch"):
        transformers.AutoModelForCausalLM.from_pretrained(folder)
    print(folder.name)
assert "warpyard.tile_dsl" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True, check=True)
    assert {"llama", "mixtral"} <= set(done.stdout.split()) and "got warpyard" in done.stderr


def test_load_takes_the_options_of_from_pretrained(tiny, tmp_path):
    tiny(dtype=torch.float32, tie_word_embeddings=True).save_pretrained(tmp_path)
    options = {"attn_implementation": "eager", "rms_norm_eps": 0.5, "local_files_only": True}
    model = models.load(tmp_path, "int8", None, "int8", skip="*.o_proj", **options)
    assert (model.dtype, model.config._attn_implementation, model.model.norm.variance_epsilon) == (
        torch.bfloat16,
        "eager",
        0.5,
    )
    assert str(model.model.layers[0].mlp.down_proj.packed.activations) == "int8" and len(model.optimization.fused) == 2
    assert "skipped model.layers.*.self_attn.o_proj (2): it is named in skip" in str(model.hf_quantizer.report)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert models.load(tmp_path, dtype=torch.float16).model.layers[0].mlp.down_proj.weight.dtype == torch.float16


def test_bad_requests_and_files_are_refused(tiny, tmp_path):
    model = tiny()
    model.model.layers[1].mlp.up_proj.weight.data[0, 0] = torch.inf
    model.save_pretrained(tmp_path / "plain")
    ops.quantize_model(model, "int4")
    model.save_pretrained(tmp_path / "packed")
    for folder, options, message in [
        ("plain", {"weights": "int9"}, "cannot have type"),
        ("plain", {"weights": "int4", "group_size": 48}, "group_size is 48"),
        ("plain", {"weights": "int4", "skip": "head"}, "matches the whole name"),
        ("plain", {"weights": "int4"}, "cannot quantise model.layers.1.mlp.up_proj.weight"),
        ("plain", {"activations": "int8"}, "need weights="),
        ("packed", {"weights": "int4"}, "already quantised"),
        ("packed", {"device_map": {"model": "cpu", "lm_head": "disk"}}, "cannot be offloaded"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            models.load(tmp_path / folder, **options)
    config = json.loads((path := tmp_path / "packed/config.json").read_text())
    config["quantization_config"]["version"] = 99
    path.write_text(json.dumps(config))
    with pytest.raises(ArtifactError, match="version 99"):
        models.load(tmp_path / "packed")


@pytest.mark.parametrize("weights", [None, "int4"])
def test_plain_weights_must_all_be_there(tiny, tmp_path, weights):
    state = (model := tiny()).state_dict()
    del state["model.layers.1.mlp.up_proj.weight"]
    model.save_pretrained(tmp_path, state_dict=state)
    with pytest.raises(ArtifactError, match=r"lacks the tensor model\.layers\.1\.mlp\.up_proj\.weight"):
        models.load(tmp_path, weights)


@pytest.mark.parametrize("part", ["", "model", "model.layers"])
def test_a_float32_model_round_trips_whichever_part_was_quantised(tiny, tmp_path, part):
    model = tiny(dtype=torch.float32)
    ops.quantize_model(model.get_submodule(part), "int4")
    model.save_pretrained(tmp_path)
    held = {name: each for name, each in model.state_dict().items() if each.numel()}
    torch.testing.assert_close(AutoModelForCausalLM.from_pretrained(tmp_path).state_dict(), held, rtol=0, atol=0)
    unaware = copy.deepcopy(model.config)
    del unaware.quantization_config
    with pytest.raises(RuntimeError, match="mismatch"):
        AutoModelForCausalLM.from_pretrained(tmp_path, config=unaware)
    model.load_state_dict(model.state_dict())


@torch.no_grad()
def test_the_report_accounts_for_every_large_parameter(tiny):
    model = tiny("qwen3_moe")
    total = sum(each.nbytes for each in model.parameters())
    large = [name for name, each in model.named_parameters() if each.nbytes > total / 500]
    report = ops.quantize_model(model, "int4", skip="lm_head")
    for name in large:
        assert name in report.others or name.rpartition(".")[0] in (*report.quantized, *report.skipped)
    assert report.bytes_before + report.bytes_kept == total and "model.embed_tokens.weight" in report.others
    assert not ops.quantize_model(model, "int4", skip="lm_head").quantized
    odd = ops.quantize_model(tiny("mixtral", hidden_act="relu"), "int4")
    assert "activation" in odd.skipped["model.layers.0.mlp.experts"]


@torch.no_grad()
def test_falcon_is_quantised(dequantized, error):
    config = transformers.FalconConfig(vocab_size=96, hidden_size=128, num_hidden_layers=1, num_attention_heads=2)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float16).to(DEVICE).eval()
    assert len(ops.quantize_model(model, "int4").quantized) == 4
    assert error(model(tokens()).logits, dequantized(model)(tokens()).logits) < BOUND


@torch.no_grad()
def test_t5_runs_with_the_layers_that_it_keeps_in_float32(dequantized, error, tmp_path):
    config = transformers.T5Config(vocab_size=96, d_model=128, d_ff=128, num_layers=1, num_heads=2)
    transformers.T5ForConditionalGeneration(config).save_pretrained(tmp_path)
    kept = transformers.T5ForConditionalGeneration.from_pretrained(tmp_path, dtype=torch.float16).to(DEVICE)
    halved, given = copy.deepcopy(kept).half(), {"input_ids": tokens(), "decoder_input_ids": tokens()}
    assert "float32" in ops.quantize_model(kept, "int4").skipped["encoder.block.0.layer.1.DenseReluDense.wo"]
    assert len(ops.quantize_model(halved, "int4").quantized) == 16
    halved.save_pretrained(tmp_path / "packed")
    for model in (kept, models.load(tmp_path / "packed"), models.load(tmp_path, "int4", dtype=torch.float16)):
        assert error(model(**given).logits, dequantized(model)(**given).logits) < BOUND


@torch.no_grad()
def test_token_embeddings_can_be_resized(tiny, error):
    model = tiny(num_hidden_layers=1)
    ops.quantize_model(model, "int4")
    models.optimize(model)
    before = model(tokens()).logits
    model.resize_token_embeddings(100)
    after = model(tokens()).logits
    assert after.shape[-1] == 100 and error(after[..., :96], before.float()) < BOUND


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_lora_trains_as_on_the_dequantised_model(tiny, dequantized, error, family):
    peft, model, gradients = pytest.importorskip("peft"), tiny(family, num_hidden_layers=1), []
    ops.quantize_model(model, "int4", skip="lm_head")
    models.optimize(model)
    for base in (dequantized(model), model):
        torch.manual_seed(0)
        tuned = peft.get_peft_model(base, peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False))
        loss = tuned(tokens(), labels=tokens()).loss
        loss.backward()
        gradients.append(torch.cat([each.grad.flatten() for each in tuned.parameters() if each.requires_grad]))
    assert error(gradients[1], gradients[0]) < 2 * BOUND
    torch.optim.SGD([each for each in tuned.parameters() if each.requires_grad], 0.02).step()
    with torch.no_grad():
        logits = tuned(tokens()).logits
    assert torch.nn.functional.cross_entropy(logits[0, :-1].float(), tokens()[0, 1:]) < loss
    assert model.forward.calls == 0
    with pytest.raises(UnsupportedError, match="cannot be changed"):
        tuned.merge_and_unload()


def test_a_peft_model_keeps_its_adapters_in_floats(tiny, error):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    model = peft.get_peft_model(tiny(num_hidden_layers=1), config)
    reference, report = copy.deepcopy(model).float(), ops.quantize_model(model, "int4", skip="*lm_head")
    assert sum("adapter" in reason for reason in report.skipped.values()) == 2 and len(report.quantized) == 7
    for name in report.quantized:
        reference.get_submodule(name).weight.data = model.get_submodule(name).packed.dequantize()
    assert error(model(tokens()).logits.detach(), reference(tokens()).logits.detach()) < BOUND


def test_torch_compile_works_with_gradients_enabled(tiny):
    model = tiny("mixtral", num_hidden_layers=1)
    ops.quantize_model(model, "int4", skip="lm_head")
    models.optimize(model)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    found, expected = (each(tokens(), use_cache=False).logits for each in (compiled, model))
    assert torch.equal(found, expected)
    found, expected = (
        torch.autograd.grad(each.sum(), model.model.embed_tokens.weight)[0] for each in (found, expected)
    )
    torch.testing.assert_close(found, expected)
