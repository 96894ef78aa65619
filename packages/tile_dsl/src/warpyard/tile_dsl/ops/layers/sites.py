"""Finding the layers of a model that can be packed, replacing them, and accounting for the rest."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor

from warpyard.core import ArgumentError

from ..lowbit.form import MAX_EXTENT
from ..lowbit.quantize import quantize
from ..lowbit.weight import QuantizedWeight
from .experts import WEIGHTS, QuantExperts, gating_of, is_experts
from .linear import QuantLinear, is_conv1d
from .packed import PackedModule

_READ_WEIGHTS = (torch.nn.MultiheadAttention, torch.nn.TransformerEncoderLayer)
"""These read the weights of their layers, and do not always call them."""

_PLAIN_SUBCLASSES = ("FalconLinear",)
"""Subclasses of `Linear` in transformers that compute what it does."""

_LARGE = 0.001
"""A matrix with this share of a model's parameters is named in the report."""


@dataclass
class QuantizationReport:
    """The layers that were replaced, the layers that were not, and the model's other large parameters."""

    quantized: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Linear layers and layers of experts, each with the reason."""
    bytes_before: int = 0
    """Of the weights that were replaced."""
    bytes_after: int = 0
    others: dict[str, str] = field(default_factory=dict)
    """Large parameters of any other kind of layer, such as embeddings, each with what it is."""
    bytes_kept: int = 0
    """Of all the parameters that are not packed."""

    def __str__(self) -> str:
        before, after, kept = (
            f"{each / 1e6:.1f} MB" for each in (self.bytes_before, self.bytes_after, self.bytes_kept)
        )
        lines = [f"quantised {len(self.quantized)} layers, from {before} to {after}; {kept} stays as it was"]
        return "\n".join([*lines, *summary("skipped", self.skipped), *summary("kept", self.others)])

    def account_for(self, model: torch.nn.Module) -> None:
        """Fills in what is left, once the layers have been replaced."""
        left = dict(model.named_parameters())
        self.bytes_kept = sum(each.nbytes for each in left.values())
        for name, parameter in left.items():
            owner = name.rpartition(".")[0]
            is_large = parameter.ndim > 1 and parameter.nbytes >= _LARGE * (self.bytes_kept + self.bytes_before)
            if is_large and owner not in self.skipped:
                self.others[name] = f"it belongs to a layer of type {type(model.get_submodule(owner)).__name__}"


def summary(verb: str, reasons: Mapping[str, str]) -> list[str]:
    """A line for each name, or for each set of names that have one reason and differ only in numbers."""
    alike = defaultdict(list)
    for name, reason in reasons.items():
        alike[re.sub(r"\.\d+\b", ".*", name), reason].append(name)
    return [
        f"{verb} {names[0] if len(names) == 1 else f'{pattern} ({len(names)})'}: {reason}"
        for (pattern, reason), names in alike.items()
    ]


def is_layer(module: torch.nn.Module) -> bool:
    """Whether it is a linear layer or a layer of experts, with float weights."""
    is_linear = isinstance(module, torch.nn.Linear) and not isinstance(module, PackedModule)
    return is_linear or is_conv1d(module) or is_experts(module)


def weight_names(layer: torch.nn.Module) -> tuple[str, ...]:
    return WEIGHTS if is_experts(layer) else ("weight",)


def upright(layer: torch.nn.Module, weight: Tensor) -> Tensor:
    """One of the layer's weights with the inputs along its last axis."""
    return weight.mT if is_conv1d(layer) or getattr(layer, "is_transposed", False) else weight


def layers_of(model: torch.nn.Module, skip: str | Iterable[str] = ()) -> list[tuple[list[str], str | None]]:
    """All the names of each layer, and the reason to leave it if there is one.

    Holding names alone lets each old weight be freed as soon as it is replaced.
    """
    patterns, layers, owners = [skip] if isinstance(skip, str) else list(skip), defaultdict(list), defaultdict(list)
    for name, module in model.named_modules(remove_duplicate=False):
        if is_layer(module):
            layers[id(module)].append(name)
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for names in layers.values() for name in names):
            raise ArgumentError(f"skip has {pattern!r}, which matches the whole name of no linear layer")
    for name, parameter in model.named_parameters(remove_duplicate=False):
        owners[id(parameter)].append(name)
    return [(names, _reason_to_skip(model, names, patterns, owners)) for names in layers.values()]


def has_hooks(module: torch.nn.Module) -> bool:
    """transformers leaves hooks behind that record outputs on request. They do not count."""
    hooks = *module._forward_hooks.values(), *module._forward_pre_hooks.values()
    return any(getattr(hook, "__module__", "") != "transformers.utils.output_capturing" for hook in hooks)


def _reason_to_skip(
    model: torch.nn.Module, names: list[str], patterns: list[str], owners: dict[int, list[str]]
) -> str | None:
    layer: Any = model.get_submodule(names[0])
    for name in names:
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            return "it is named in skip"
        if isinstance(parent := model.get_submodule(name.rpartition(".")[0]), _READ_WEIGHTS):
            return f"{type(parent).__name__} reads its weight directly"
        if _is_adapter(model, name):
            return "it is part of an adapter, which is trained"
    if has_hooks(layer) or ("forward" in vars(layer) and not hasattr(layer, "_hf_hook")):
        return "it has hooks, which would be lost"
    if is_experts(layer):
        try:
            gating_of(layer)
        except ArgumentError as error:
            return str(error)
        return None
    if not is_conv1d(layer) and type(layer) is not torch.nn.Linear and type(layer).__name__ not in _PLAIN_SUBCLASSES:
        return f"{type(layer).__name__} is a subclass, which may compute something else"
    if others := [owner for owner in owners[id(layer.weight)] if owner.removesuffix(".weight") not in names]:
        return f"its weight is tied to {others[0]}"
    if layer.weight.dtype == torch.float32 and getattr(model, "dtype", None) in (torch.float16, torch.bfloat16):
        return "the model keeps it in float32"
    return None


def _is_adapter(model: torch.nn.Module, name: str) -> bool:
    """PEFT's wrappers list the children that hold adapters."""
    parts = name.split(".")
    return any(
        part in getattr(model.get_submodule(".".join(parts[:at])), "adapter_layer_names", ())
        for at, part in enumerate(parts)
    )


def replace(
    model: torch.nn.Module,
    names: list[str],
    weights: list[QuantizedWeight],
    float_type: torch.dtype,
    report: QuantizationReport,
) -> None:
    """Puts a layer with these weights, and with the biases of the old one, under all of the old one's names."""
    old: Any = model.get_submodule(names[0])
    new: QuantExperts | QuantLinear
    if is_experts(old):
        new = QuantExperts(weights[0], weights[1], gating_of(old), *(getattr(old, f"{w}_bias", None) for w in WEIGHTS))
    else:
        new = QuantLinear(weights[0], old.bias)
        new.float_type = float_type
    new.train(old.training)
    new._forward_hooks.update(old._forward_hooks)
    if hasattr(old, "_hf_hook"):  # accelerate's, which brings inputs to the layer's GPU.
        hooks = sys.modules["accelerate.hooks"]
        hooks.add_hook_to_module(new, old._hf_hook)
        hooks.remove_hook_from_module(old)
    for name in names:
        parent, _, own = name.rpartition(".")
        model.get_submodule(parent).register_module(own, new)
    report.quantized += names
    report.bytes_before += sum(torch.Size(each.shape).numel() for each in weights) * float_type.itemsize
    report.bytes_after += sum(each.nbytes for each in weights)


def check_request(dtype: object, group_size: int | None, method: str, activations: object) -> None:
    """Refuses what could suit no layer, by quantising a row of two groups."""
    is_sized = isinstance(group_size, int) and 0 < group_size <= MAX_EXTENT // 2
    quantize(
        torch.ones(1, 2 * group_size if group_size and is_sized else 256, device="cpu"),
        dtype,
        group_size,
        method,
        activations,
    )
