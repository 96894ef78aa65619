"""Opening a model in one line."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM
from transformers.utils import logging

from warpyard.core import ArgumentError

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
    if stored := getattr(holder, "quantization_config", None):
        stored = dict(stored)
        method = stored.setdefault("quant_method", "bitsandbytes" if "load_in_4bit" in stored else None)
        if weights is not None:
            raise ArgumentError(f"{name} is already quantised ({method}), and is loaded as it is; leave out weights=")
        holder.quantization_config = stored if method == "warpyard" else WarpyardConfig(None, source=stored).to_dict()
    elif weights is not None:
        options["quantization_config"] = WarpyardConfig(weights, group_size, activations, method=method, skip=skip)
    if dtype == "auto" and config.dtype not in (torch.float16, torch.bfloat16):
        dtype = torch.float16 if stored and method in ("gptq", "awq") else torch.bfloat16
    if torch.cuda.is_available():
        options.setdefault("device_map", {"": torch.cuda.current_device()})
    kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    loaded = kind.from_pretrained(name, config=config, dtype=dtype, **hub, **options)
    model = loaded[0] if isinstance(loaded, tuple) else loaded
    if (report := optimize(model)).unfused:
        logging.get_logger("transformers.warpyard").warning(str(report))
    return loaded
