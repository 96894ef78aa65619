"""Replacing the linear layers of a whole model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import torch

from warpyard.core import ArgumentError

from ..lowbit.form import group_width, weight_type
from .linear import QuantLinear, is_conv1d

_READ_WEIGHTS = (torch.nn.MultiheadAttention, torch.nn.TransformerEncoderLayer)
"""These read the weights of their layers, and do not always call them."""


@dataclass
class QuantizationReport:
    """The names of the layers that were replaced, and of the linear layers that were not, each with the reason."""

    quantized: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    bytes_before: int = 0
    """Of the weights that were replaced."""
    bytes_after: int = 0

    def __str__(self) -> str:
        sizes = f"{self.bytes_before / 1e6:.1f} MB to {self.bytes_after / 1e6:.1f} MB"
        skipped = (f"skipped {name}: {reason}" for name, reason in self.skipped.items())
        return "\n".join([f"quantised {len(self.quantized)} layers, from {sizes}", *skipped])


def quantize_model(
    model: torch.nn.Module, dtype: object, group_size: int | None = 128, *, skip: str | Iterable[str] = ()
) -> QuantizationReport:
    """Replaces each `Linear` and `Conv1D` in `model` by a `QuantLinear`, in place, and reports those that it leaves.

    `skip` has shell patterns for the names of layers to leave, such as "lm_head" or "*.mlp.gate".
    """
    if not isinstance(model, torch.nn.Module) or _is_linear(model):
        raise ArgumentError(f"model must be a module that holds layers, not a {type(model).__name__}; see from_linear")
    weight_type(dtype)
    if group_size is not None:  # Refuses a size that could suit no layer.
        group_width((1, 2 * group_size if isinstance(group_size, int) and group_size > 0 else 1), group_size)
    patterns, layers = [skip] if isinstance(skip, str) else list(skip), _linear_layers(model)
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for names in layers for name in names):
            raise ArgumentError(f"skip has {pattern!r}, which matches the whole name of no linear layer")
    owners = defaultdict(list)
    for name, parameter in model.named_parameters(remove_duplicate=False):
        owners[id(parameter)].append(name)
    reasons = [_reason_to_skip(model, names, patterns, owners) for names in layers]

    report = QuantizationReport()
    for names, reason in zip(layers, reasons, strict=True):
        reason = reason or _replace(model, names, dtype, group_size, report)
        report.skipped.update(dict.fromkeys(names, reason) if reason else {})
    return report


def _is_linear(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.Linear) or is_conv1d(module)


def _linear_layers(model: torch.nn.Module) -> list[list[str]]:
    """All the names of each. Holding names alone lets each old weight be freed as soon as it is replaced."""
    names = defaultdict(list)
    for name, module in model.named_modules(remove_duplicate=False):
        if _is_linear(module):
            names[id(module)].append(name)
    return list(names.values())


def _reason_to_skip(
    model: torch.nn.Module, names: list[str], patterns: list[str], owners: dict[int, list[str]]
) -> str | None:
    layer = model.get_submodule(names[0])
    for name in names:
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            return "it is named in skip"
        if isinstance(parent := model.get_submodule(name.rpartition(".")[0]), _READ_WEIGHTS):
            return f"{type(parent).__name__} reads its weight directly"
    if type(layer).__bases__ != (torch.nn.Module,):
        return f"{type(layer).__name__} is a subclass, which may compute something else"
    if layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer):
        return "it has hooks, which would be lost"
    if others := [owner for owner in owners[id(layer.weight)] if owner.removesuffix(".weight") not in names]:
        return f"its weight is tied to {others[0]}"
    return None


def _replace(
    model: torch.nn.Module, names: list[str], dtype: object, group_size: int | None, report: QuantizationReport
) -> str | None:
    """Returns the reason if the weight cannot be quantised."""
    layer: Any = model.get_submodule(names[0])
    try:
        replacement = QuantLinear.from_linear(layer, dtype, group_size)
    except ArgumentError as error:
        return str(error)
    for name in names:
        parent, _, own = name.rpartition(".")
        model.get_submodule(parent).register_module(own, replacement)
    report.quantized += names
    report.bytes_before += layer.weight.nbytes
    report.bytes_after += replacement.packed.nbytes
    return None
