"""Replacing the linear layers and the experts of a model that is in memory."""

from __future__ import annotations

import sys
from collections.abc import Iterable

import torch

from warpyard.core import ArgumentError

from ..lowbit.quantize import quantize
from .sites import QuantizationReport, check_request, is_layer, layers_of, replace, upright, weight_names


def quantize_model(
    model: torch.nn.Module,
    dtype: object,
    group_size: int | None = 128,
    *,
    skip: str | Iterable[str] = (),
    method: str = "nearest",
    activations: object = None,
) -> QuantizationReport:
    """Packs the weights of each linear layer and each layer of experts in `model`, in place, and reports on the rest.

    `skip` has shell patterns for the names of layers to leave, such as "lm_head" or "*.mlp.gate". The other arguments
    are those of `quantize`.
    """
    if not isinstance(model, torch.nn.Module) or is_layer(model):
        raise ArgumentError(f"model must be a module that holds layers, not a {type(model).__name__}; see from_linear")
    check_request(dtype, group_size, method, activations)
    report = QuantizationReport()
    for names, reason in layers_of(model, skip):
        layer = model.get_submodule(names[0])
        floats = [] if reason else [upright(layer, getattr(layer, name)) for name in weight_names(layer)]
        try:
            if any(each.is_meta for each in floats):
                raise ArgumentError("the weight is on the meta device and has no values; load it first")
            for k in (each.shape[-1] for each in floats):
                if group_size and k % 8:
                    raise ArgumentError(
                        f"group_size {group_size} does not divide K = {k}, and nor does 8, so every call would copy "
                        "its input; QuantLinear.from_linear packs such a layer all the same"
                    )
            weights = [quantize(each, dtype, group_size, method, activations) for each in floats]
        except ArgumentError as error:
            reason = str(error)
        if reason:
            report.skipped.update(dict.fromkeys(names, reason))
        else:
            replace(model, names, weights, floats[0].dtype, report)
    report.account_for(model)
    if report.quantized and "transformers.modeling_utils" in sys.modules:
        from .quantizer import WarpyardConfig, adopt  # It imports transformers.

        adopt(model, WarpyardConfig(dtype, group_size, activations, method=method))
    return report
