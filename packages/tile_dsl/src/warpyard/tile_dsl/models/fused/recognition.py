"""Whether the fused decoder computes what a model does, and noticing when the model changes."""

from __future__ import annotations

from itertools import chain, repeat
from operator import is_
from typing import Any

import torch
from torch.nn.modules import module as torch_modules

from warpyard.core import ArgumentError

from ...ops.layers.experts import Gating, QuantExperts, gating_like, gating_of, is_experts
from ...ops.layers.linear import QuantLinear
from ...ops.layers.packed import PackedModule
from ...ops.layers.sites import has_hooks
from .families import Family

_KNOWN = (torch.nn.Linear, torch.nn.Embedding, torch.nn.ModuleList, QuantLinear, QuantExperts, PackedModule)
_LARGEST_HEAD = 256


def mlp_gating(mlp: Any) -> Gating | None:
    return gating_like(lambda both: mlp.act_fn(both.chunk(2, -1)[0]) * both.chunk(2, -1)[1])


def parts_of(model: Any) -> list[tuple[str, Any]]:
    """The modules that the fused decoder stands in for. The model's own hooks still run."""
    inside = {id(each) for each in (*model.get_decoder().modules(), *model.lm_head.modules(), model.base_model)}
    return [(name, module) for name, module in model.named_modules() if id(module) in inside]


def obstacle(model: Any, family: Family) -> str | None:
    """The reason why a model of that family cannot be fused as it is now."""
    body, parts = model.get_decoder(), parts_of(model)
    tensors = [each for _, module in parts for each in (*module.parameters(False), *module.buffers(False))]
    if len(devices := {each.device for each in tensors}) > 1 or devices.pop().type not in ("cpu", "cuda"):
        return "its layers do not all lie on one GPU"
    types = {each.dtype for _, module in parts for each in module.parameters(False)}
    if types not in ({torch.float16}, {torch.bfloat16}):
        return "its parameters are not all float16 or all bfloat16"
    if torch_modules._global_forward_hooks or torch_modules._global_forward_pre_hooks:
        return "there are hooks on all modules"
    for name, module in parts:
        if has_hooks(module) or "forward" in vars(module):
            return f"{name} has hooks"
        is_own = type(module).__module__ == type(model).__module__ or type(module) in _KNOWN
        if not is_own and not name.endswith(".act_fn"):
            return f"{name} is a {type(module).__module__}.{type(module).__name__}"
        if hasattr(module, "gate_proj") and ((gating := mlp_gating(module)) is None or gating.interleaved):
            return f"{name} has an activation that the products lack"
        if hasattr(module, "head_dim") and (module.head_dim % 8 or module.head_dim > _LARGEST_HEAD):
            return f"its heads have size {module.head_dim}, and attention takes multiples of 8 up to {_LARGEST_HEAD}"
        if not getattr(module, "is_causal", True):
            return "its attention is not causal"
        if is_experts(module):
            try:
                gating_of(module)
            except ArgumentError as error:
                return str(error)
    if any(word in str(body.rotary_emb.rope_type) for word in ("dynamic", "longrope")):
        return "its rotary embedding changes with the length of the text"
    if not 0 < len(body.layers) == body.config.num_hidden_layers:
        return "it has another number of layers than its config"
    return None


class Watch:
    """Notices new hooks, layers and tensors. It runs for every token, so its loops are those of builtins."""

    def __init__(self, model: Any) -> None:
        modules = [module for _, module in parts_of(model)]
        tables = "_modules", "_parameters", "_buffers", "_forward_hooks", "_forward_pre_hooks"
        held = [model._modules, *(getattr(module, table) for module in modules for table in tables)]
        held += [torch_modules._global_forward_hooks, torch_modules._global_forward_pre_hooks]
        self._filled, self._empty = [each for each in held if each], [each for each in held if not each]
        self._attributes = [vars(module) for module in modules]
        self._members = list(chain.from_iterable(map(dict.values, self._filled)))
        self._tensors = [each for each in self._members if isinstance(each, torch.Tensor)]
        self._numbers = self._count()

    def _count(self) -> list[int]:
        sizes = sum(map(len, self._filled)), sum(map(dict.__contains__, self._attributes, repeat("forward")))
        return [*sizes, *map(torch.Tensor.data_ptr, self._tensors)]

    def has_changed(self) -> bool:
        members = chain.from_iterable(map(dict.values, self._filled))
        return any(self._empty) or not all(map(is_, members, self._members)) or self._count() != self._numbers
