"""Opening a model in one line."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM
from transformers.utils import logging

from warpyard.core import ArgumentError, ArtifactError

from ..ops.layers.packed import PREFIX
from ..ops.layers.quantizer import WarpyardConfig
from ..ops.layers.stored import READERS
from .formats import FOREIGN
from .optimizing import optimize

READERS.update(FOREIGN)

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


def load(
    name_or_folder: str | os.PathLike[str],
    weights: object = None,
    group_size: int | None = 128,
    activations: object = None,
    *,
    method: str = "search",
    skip: str | Iterable[str] | None = None,
    **options: Any,
) -> Any:
    """A language model of transformers, optimised, and on the GPU if there is one.

    A quantised checkpoint is held exactly as it is stored. Plain weights are quantised as they are read, if `weights`
    names a type such as "int4"; the arguments up to `skip` are those of `WarpyardConfig`. `options` go to
    `from_pretrained`. The model's `optimization` says what was fused.
    """
    if "quantization_config" in options:
        raise ArgumentError('load takes weights="int4" and the like, in place of a quantization_config')
    if weights is None and activations is not None:
        raise ArgumentError("activations are chosen when plain weights are quantised, so they need weights= too")
    name, config = os.fspath(name_or_folder), options.pop("config", None)
    hub = {key: options.pop(key) for key in (*_HUB_OPTIONS, "trust_remote_code") if key in options}
    dtype = options.pop("dtype", options.pop("torch_dtype", "auto"))
    if config is None or isinstance(config, str | os.PathLike):
        config, options = AutoConfig.from_pretrained(config or name, return_unused_kwargs=True, **hub, **options)
        options = {key: each for key, each in options.items() if key not in (*hub, "name_or_path", "_from_auto")}
    else:
        config = copy.deepcopy(config)
    holder = config if getattr(config, "quantization_config", None) else config.get_text_config(decoder=True)
    if stored := getattr(holder, "quantization_config", None) or _unmarked(Path(name, hub.get("subfolder", ""))):
        stored = dict(stored)
        kind = stored.setdefault("quant_method", "bitsandbytes" if "load_in_4bit" in stored else None)
        if weights is not None:
            raise ArgumentError(f"{name} is already quantised ({kind}), and is loaded as it is; leave out weights=")
        holder.quantization_config = stored if kind == "warpyard" else WarpyardConfig(None, source=stored).to_dict()
    elif weights is not None:
        options["quantization_config"] = WarpyardConfig(weights, group_size, activations, method=method, skip=skip)
    if dtype == "auto" and config.dtype not in (torch.float16, torch.bfloat16):
        dtype = torch.float16 if stored and kind in ("gptq", "awq") else torch.bfloat16
    if torch.cuda.is_available():
        options.setdefault("device_map", {"": torch.cuda.current_device()})
    auto = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    wants_notes = options.pop("output_loading_info", False)
    model, notes = auto.from_pretrained(name, config=config, dtype=dtype, output_loading_info=True, **hub, **options)
    if notes["missing_keys"]:
        raise ArtifactError(f"the checkpoint lacks the tensor {min(notes['missing_keys'])}")
    if (report := optimize(model)).unfused:
        logging.get_logger("transformers.warpyard").warning(str(report))
    return (model, notes) if wants_notes else model


def _unmarked(folder: Path) -> dict[str, Any] | None:
    """The first release saved packed weights, but no `quantization_config` to say so."""
    for path in folder.glob("model*.safetensors"):
        if any(key.endswith(f".{PREFIX}header") for key in safe_open(path, "pt").keys()):  # noqa: SIM118
            return WarpyardConfig(None).to_dict()
    return None
