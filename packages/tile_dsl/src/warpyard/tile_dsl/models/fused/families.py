"""What cannot be seen from the structure of a model: how each family's `forward` uses its layers."""

from __future__ import annotations

from typing import NamedTuple


class Family(NamedTuple):
    """The defaults describe Llama."""

    norm_offset: float = 0.0
    """What the RMS norms add to their weights."""
    windows: str | None = None
    """Whose `sliding_window` counts: that of the "config", or of each attention "layer"."""
    caps_scores: bool = False
    caps_logits: bool = False
    rotary_by_layer_type: bool = False


_GEMMA3 = Family(norm_offset=1.0, windows="layer", rotary_by_layer_type=True)

FAMILIES = {
    "LlamaForCausalLM": Family(),
    "MistralForCausalLM": Family(windows="config"),
    "MixtralForCausalLM": Family(windows="config"),
    "Qwen2ForCausalLM": Family(windows="layer"),
    "Qwen3ForCausalLM": Family(windows="layer"),
    "Qwen3MoeForCausalLM": Family(windows="config"),
    "Gemma2ForCausalLM": Family(norm_offset=1.0, windows="layer", caps_scores=True, caps_logits=True),
    "Gemma3ForCausalLM": _GEMMA3._replace(caps_logits=True),
    "Gemma3ForConditionalGeneration": _GEMMA3,
    "GptOssForCausalLM": Family(windows="layer"),
}


def family_of(model: object) -> Family | None:
    """Only the classes of transformers itself count: a namesake or a subclass may compute anything."""
    kind = type(model)
    return FAMILIES.get(kind.__name__) if kind.__module__.startswith("transformers.models.") else None
