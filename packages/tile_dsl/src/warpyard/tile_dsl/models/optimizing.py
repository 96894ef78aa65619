"""Making a model's own `generate` fast."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import PreTrainedModel

from warpyard.core import ArgumentError

from ..ops.layers.sites import summary
from .fused.forward import FusedForward
from .fused.generation import FusedGenerate


@dataclass
class OptimizationReport:
    """What `optimize` did."""

    fused: list[str] = field(default_factory=list)
    """The names of the decoder layers that run as fused operators."""
    unfused: dict[str, str] = field(default_factory=dict)
    """What runs as transformers has it, with the reason."""

    def __str__(self) -> str:
        return "\n".join([f"fused {len(self.fused)} decoder layers", *summary("did not fuse", self.unfused)])


def optimize(model: torch.nn.Module) -> OptimizationReport:
    """Gives a language model a `forward` that runs fused operators, and replays each decoding step as a CUDA graph.

    The model keeps its layers and its state dict. A call that the fused operators cannot serve runs those layers, and
    so does every call of a model whose structure is not known. The report is also kept as `model.optimization`.
    """
    owner: Any = model.get_base_model() if hasattr(model, "get_base_model") else model
    if not isinstance(owner, PreTrainedModel):
        raise ArgumentError(f"model must be a model of transformers, not a {type(model).__name__}")
    if not isinstance(forward := vars(owner).get("forward"), FusedForward):
        forward = FusedForward(owner)
    if forward.is_wanted():
        owner.forward, owner._apply = forward, forward.apply_to_model
        vars(owner).setdefault("generate", FusedGenerate(forward))
    decoder = forward.current().decoder
    if isinstance(decoder, str):
        report = OptimizationReport(unfused={type(owner).__name__: decoder})
    else:
        report = OptimizationReport([block.name for block in decoder.blocks], decoder.apart)
    owner.optimization = report
    return report
