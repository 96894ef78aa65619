"""Tiny random models. They have the same sizes wherever they can, so that they share their kernels."""

import copy

import pytest
import torch

transformers = pytest.importorskip("transformers")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZES = {
    "vocab_size": 96,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
WINDOWS = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": 4},
    "qwen2": {"use_sliding_window": True, **WINDOWS},
    "qwen3": {},
    "gemma2": {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0, "query_pre_attn_scalar": 32, **WINDOWS},
    "gemma3_text": {"query_pre_attn_scalar": 32, **WINDOWS},
    "mixtral": EXPERTS,
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128, "mlp_only_layers": [1]},
    "gpt_oss": EXPERTS | WINDOWS,
}


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    """The operators' own tests run the emulator's checker. Here it would take most of the time."""
    monkeypatch.delenv("WARPYARD_CHECK", raising=False)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def tiny():
    """Makes a model whose norms, biases and sinks are random too, so that leaving one out shows."""

    def make(family="llama", dtype=torch.float16, **changes):
        config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES.get(family, {}) | changes)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, attn_implementation="eager")
        for name, parameter in model.named_parameters():
            parameter.data.add_(
                torch.randn_like(parameter), alpha=0.3 if parameter.ndim == 1 or "bias" in name else 0.09
            )
        return model.to(DEVICE).eval()

    return make


@pytest.fixture(scope="session")
def dequantized():
    """The float32 model of transformers that has the values of a quantised one."""

    def make(model):
        config = copy.deepcopy(model.config)
        vars(config).pop("quantization_config", None)
        plain = type(model)._from_config(config, dtype=torch.float32, attn_implementation="eager").to(DEVICE).eval()
        state = {name: each for name, each in model.state_dict().items() if ".packed." not in name}
        for name, module in model.named_modules():
            if isinstance(module, torch.nn.Linear):
                state[f"{name}.weight"] = module.packed.dequantize() if hasattr(module, "packed") else module.weight
            elif hasattr(module, "packed"):
                values = module.packed.dequantize()
                state[name] = values.mT if plain.get_submodule(name.rpartition(".")[0]).is_transposed else values
        plain.load_state_dict(state)
        return plain

    return make


@pytest.fixture(scope="session")
def error():
    """The worst relative error of a row."""
    return lambda found, expected: float(((found.double() - expected).norm(dim=-1) / expected.norm(dim=-1)).max())
