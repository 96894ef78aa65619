"""The quantiser that `from_pretrained` and `save_pretrained` of transformers call. Importing this registers it.

transformers loads every float parameter. Those to be quantised pass through `_Quantize` one at a time. Layers that the
files hold packed lose their weights before it starts, and are read here once it is done.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import ConversionOps, WeightRenaming
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils import logging
from transformers.utils.quantization_config import QuantizationConfigMixin

from warpyard.core import ArgumentError, ArtifactError

from ..lowbit.form import activation_type, weight_type
from ..lowbit.quantize import quantize
from ..lowbit.weight import QuantizedWeight
from .linear import QuantLinear
from .packed import PackedModule
from .sites import QuantizationReport, check_request, layers_of, replace, upright, weight_names
from .stored import READERS, Checkpoint, Reader, StoredWeight, Tensors

VERSION = 1
"""Of a saved folder. Each weight in it has a version of its own."""


@register_quantization_config("warpyard")
class WarpyardConfig(QuantizationConfigMixin):
    """Asks `from_pretrained` to quantise plain weights as they are read. The arguments are those of `ops.quantize`.

    Args:
        weights: The type of the weights, such as "int4".
        skip: Shell patterns for the names of layers to leave. None leaves the output layer.
        source: The `quantization_config` of another tool's checkpoint, which is then read as it is.
    """

    def __init__(
        self,
        weights: object = "int4",
        group_size: int | None = 128,
        activations: object = None,
        *,
        method: str = "search",
        skip: str | Iterable[str] | None = None,
        source: Mapping[str, Any] | None = None,
    ) -> None:
        if weights is not None:
            check_request(weights, group_size, method, activations)
        self.quant_method: Any = "warpyard"
        self.weights = None if weights is None else weight_type(weights).name
        self.activations = None if activations is None else str(activation_type(activations))
        self.group_size, self.method, self.source = None if group_size is None else int(group_size), method, source
        self.skip = None if skip is None else [skip] if isinstance(skip, str) else list(skip)
        self.version = VERSION

    @classmethod
    def from_dict(cls, config_dict: Mapping[str, Any], return_unused_kwargs: bool = False, **options: Any) -> Any:
        if (version := config_dict.get("version", VERSION)) != VERSION:
            raise ArtifactError(f"the model was saved in version {version}, and this release reads {VERSION}; upgrade")
        fields = {name: value for name, value in config_dict.items() if name not in ("quant_method", "version")}
        return super().from_dict(fields, return_unused_kwargs, **options)


class _Quantize(ConversionOps):
    """Keeps the packed weight, and gives the loader an empty tensor in its place."""

    def __init__(self, quantizer: WarpyardQuantizer) -> None:
        self.quantizer = quantizer

    def convert(self, input_dict: dict[str, Any], *_: Any, model: Any = None, **options: Any) -> dict[str, Any]:
        found = {name: each[0] if isinstance(each, list) else each for name, each in input_dict.items()}
        return {name: self.quantizer.pack(model, name, each) for name, each in found.items()}


@register_quantizer("warpyard")
class WarpyardQuantizer(HfQuantizer):
    """`report` says what the last load packed."""

    quantization_config: Any
    is_trainable = True
    is_compileable = True

    def __init__(self, quantization_config: WarpyardConfig, **options: Any) -> None:
        super().__init__(quantization_config, **options)
        self.report = QuantizationReport()
        self._layers: list[list[str]] = []
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._packed: dict[str, QuantizedWeight | ArgumentError | None] = {}
        self._stored: dict[str, list[StoredWeight]] = {}

    def is_serializable(self) -> bool:
        return True

    def update_dtype(self, dtype: torch.dtype) -> torch.dtype:
        """The kernels take 16-bit activations, and bfloat16 has the range of float32. What we saved stays as it was."""
        is_own = self.pre_quantized and self.quantization_config.source is None
        return dtype if is_own or dtype in (torch.float16, torch.bfloat16) else torch.bfloat16

    def update_device_map(self, device_map: Any) -> Any:
        return {"": torch.cuda.current_device()} if device_map is None and torch.cuda.is_available() else device_map

    def validate_environment(self, *_: Any, device_map: Any = None, **options: Any) -> None:
        places = {str(each) for each in device_map.values()} if isinstance(device_map, dict) else set()
        if "disk" in places or ("cpu" in places and len(places) > 1):
            raise ArgumentError("device_map puts layers on the CPU or the disk, but packed layers cannot be offloaded")

    def param_needs_quantization(self, model: Any, param_name: str, **options: Any) -> bool:
        return param_name in self._packed

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        if param_name not in self._packed:
            return param.element_size()
        config = self.quantization_config
        return float(weight_type(config.weights).nbits / 8 + 4 / max(min(config.group_size or 128, 128), 16))

    def get_quantize_ops(self) -> ConversionOps:
        return _Quantize(self)

    def pack(self, model: Any, name: str, floats: Tensor) -> Tensor:
        """The loader would log an error of ours and raise one of its own, so errors wait until it is done."""
        if name not in self._packed or tuple(floats.shape) != self._shapes[name]:
            return floats
        config, layer = self.quantization_config, model.get_submodule(name.rpartition(".")[0])
        try:
            found = quantize(
                upright(layer, floats), config.weights, config.group_size, config.method, config.activations
            )
        except ArgumentError as error:
            self._packed[name] = ArgumentError(f"cannot quantise {name}: {error}")
        else:
            self._packed[name] = found
        return floats.new_empty(0)

    def _process_model_before_weight_loading(self, model: Any, checkpoint_files: Any = None, **options: Any) -> None:
        self._ignored = model._keys_to_ignore_on_load_unexpected
        if self.pre_quantized:
            self._set_aside(model, checkpoint_files)
        else:
            self._choose(model, options.get("dtype"))
        self._shapes = {name: tuple(each.shape) for name, each in model.named_parameters()}

    def _choose(self, model: Any, dtype: torch.dtype | None) -> None:
        config = self.quantization_config
        if config.weights is None:
            raise ArgumentError('the checkpoint is not quantised, so WarpyardConfig needs a type, such as "int4"')
        tied = {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
        wide, output = model._get_dtype_plan(dtype), model.get_output_embeddings()
        for names, reason in layers_of(model, config.skip or ()):
            layer = model.get_submodule(names[0])
            if f"{names[0]}.weight" in tied:
                reason = "its weight is tied to another"
            elif config.skip is None and (layer is output or not _is_in_body(model, names[0])):
                reason = "it is an output layer"
            elif any(re.search(pattern, f"{names[0]}.weight") for pattern in wide):
                reason = "the model keeps it in float32"
            if reason:
                self.report.skipped.update(dict.fromkeys(names, reason))
            else:
                self._layers.append(names)
                self._packed.update(dict.fromkeys(f"{names[0]}.{own}" for own in weight_names(layer)))

    def _set_aside(self, model: Any, files: list[str] | None) -> None:
        source = self.quantization_config.source or {"quant_method": "warpyard"}
        if (method := source.get("quant_method")) not in READERS:
            raise ArtifactError(f"the checkpoint's quant_method is {method!r}; Warpyard reads {', '.join(READERS)}")
        if not files:
            raise ArgumentError("a quantised checkpoint is read from its files; pass its folder, not a state_dict")
        self._reader: Reader = READERS[method](source)
        layers = layers_of(model)
        checkpoint = Checkpoint(files, _renaming(model), [names[0] for names, _ in layers])
        for names, reason in layers:
            layer = model.get_submodule(names[0])
            owned = [name for name in weight_names(layer) if hasattr(layer, name)]
            shapes = [tuple(upright(layer, getattr(layer, name)).shape) for name in owned]
            stored = checkpoint.weights(names[0], layer, shapes) if len(owned) == len(weight_names(layer)) else []
            if not any(self._reader.is_packed(each) for weight in stored for row in weight.parts for each in row):
                self.report.skipped.update(dict.fromkeys(names, "the checkpoint has it in floats"))
                continue
            if reason:
                raise ArtifactError(f"the checkpoint has {names[0]} quantised, which Warpyard cannot run: {reason}")
            for name in owned:
                delattr(layer, name)
                setattr(layer, name, torch.empty(0, 0, device="cpu"))
            # `device_map` counts this buffer, and the loader puts it on the layer's device.
            room = torch.empty(sum(each.nbytes() for each in stored), dtype=torch.uint8, device="meta")
            layer.register_buffer("room", room, persistent=False)
            layer._is_hf_initialized, self._stored[names[0]] = True, stored
            self._layers.append(names)
        floats = dict(model.named_parameters())
        for name, entry in checkpoint.others.items():
            if name in floats:
                Tensors("", {name: entry}).check(name, None, tuple(floats[name].shape))
            if re.search(r"\.(qweight|weight_packed|weight_scale\w*|absmax|packed\.units)$", name):
                raise ArtifactError(
                    f"{entry.key} is part of a quantised weight, but the model has no linear layer there"
                )
        ours = [rf"^{re.escape(name)}\." for name in self._stored]
        model._keys_to_ignore_on_load_unexpected = {*(self._ignored or ()), *ours}

    def _process_model_after_weight_loading(self, model: Any, **options: Any) -> Any:
        self.validate_environment(device_map=getattr(model, "hf_device_map", None))
        model._keys_to_ignore_on_load_unexpected = self._ignored
        self._check_floats(model)
        layers, self._layers = self._layers, []
        for names in logging.tqdm(layers, desc="Packing layers", disable=not self.pre_quantized):
            layer = model.get_submodule(names[0])
            if self.pre_quantized:
                weights: list[Any] = self._read(layer, self._stored.pop(names[0]), model.dtype)
            else:
                weights = [self._packed.pop(f"{names[0]}.{own}") for own in weight_names(layer)]
            if None in weights:
                self.report.skipped.update(dict.fromkeys(names, "the checkpoint lacks it"))
            else:
                replace(model, names, weights, model.dtype, self.report)
        self.report.account_for(model)
        self.quantization_config.source = None
        return model

    def _read(self, layer: Any, stored: list[StoredWeight], dtype: torch.dtype) -> list[QuantizedWeight]:
        device, tensors = layer.room.device, stored[0].parts[0][0]
        del layer.room
        weights = [each.read(self._reader, device) for each in stored]
        if getattr(layer, "bias", False) is None and "bias" in tensors:  # Some tools give every layer a bias.
            bias = tensors.take("bias", None, stored[0].shape[:1])
            layer.bias = torch.nn.Parameter(bias.to(dtype)) if bias.any() else None
        return weights

    def _check_floats(self, model: Any) -> None:
        """With a quantiser, transformers checks no shapes. It never does more than warn of a missing tensor."""
        optional = model._keys_to_ignore_on_load_missing or ()
        for name, parameter in model.named_parameters():
            if isinstance(packed := self._packed.get(name), ArgumentError):
                raise packed
            if packed is None and (shape := tuple(parameter.shape)) != self._shapes.get(name, shape):
                raise ArtifactError(f"{name} has shape {shape} in the checkpoint, but must have {self._shapes[name]}")
            is_missing = not getattr(parameter, "_is_hf_initialized", False)
            if is_missing and model.can_generate() and not any(re.search(pattern, name) for pattern in optional):
                raise ArtifactError(f"the checkpoint lacks the tensor {name}")

    def get_state_dict_and_metadata(self, model: Any) -> tuple[dict[str, Tensor], dict[str, str]]:
        """Each float weight's place gets an empty tensor.

        Without Warpyard, transformers only warns of an unknown quantiser, and would make up the missing weights. It
        does refuse a tensor of the wrong shape.
        """
        state = model.state_dict()
        for name, module in model.named_modules():
            if isinstance(module, PackedModule):
                state[f"{name}.weight" if isinstance(module, QuantLinear) else name] = torch.empty(0, dtype=model.dtype)
        model._weight_conversions = []  # They would cut packed experts into the matrices of the original files.
        return state, {}


def _is_in_body(model: Any, name: str) -> bool:
    return model.base_model is model or name.startswith(model.base_model_prefix + ".")


def _renaming(model: Any) -> Callable[[str], str]:
    """From the keys of files to the model's names, as far as transformers renames them without changing tensors."""
    rules = [each for each in get_model_conversion_mapping(model) if isinstance(each, WeightRenaming)]
    children, prefix = set(model._modules), model.base_model_prefix

    def rename(key: str) -> str:
        for rule in rules:
            key = rule.rename_source_key(key)[0]
        if key.partition(".")[0] in children:
            return key
        return f"{prefix}.{key}" if prefix in children else key.removeprefix(prefix + ".")

    return rename


def adopt(module: Any, config: WarpyardConfig) -> None:
    """Has the model of transformers that `module` is, holds or belongs to saved as a quantised one."""
    marked = _mark(module, config)
    if marked and not all(isinstance(each, PreTrainedModel) and each.base_model is not each for each in marked):
        for each in module.modules():  # The whole model is out of reach, and will be saved without our quantiser.
            if isinstance(each, QuantLinear):
                each.saves_empty_weight = True


def _mark(module: Any, config: WarpyardConfig) -> list[Any]:
    """Gives the outermost modules that have a config. A model that another tool has quantised keeps its own."""
    if not isinstance(shared := vars(module).get("config"), PreTrainedConfig):
        return [each for child in module.children() for each in _mark(child, config)]
    is_free = isinstance(getattr(shared, "quantization_config", None) or config, WarpyardConfig)
    if is_free and any(isinstance(each, PackedModule) for each in module.modules()):
        shared.quantization_config = config
        if isinstance(module, PreTrainedModel):
            module.hf_quantizer = WarpyardQuantizer(config)
    return [module]
