"""A module that holds one packed weight through casts, moves, copies and state dicts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from warpyard.core import ArgumentError, WarpyardError

from ..calls import Repeater
from ..lowbit.weight import QuantizedWeight
from ..products.matmul import prepare
from ..torch_ops.weights import describe

ARRAYS = {
    "units": torch.int32,
    "gains": torch.float32,
    "fine_scales": torch.float32,
    "fine_zeros": torch.float32,
    "order": torch.int32,
}
PREFIX = "packed."


def from_bits(form: str, bits: Mapping[str, Tensor | None], settled: bool = False) -> QuantizedWeight:
    """The weight whose arrays are held as int32. Arrays with gaps, which are parts of a joined weight, are copied."""
    held = {name: each for name, each in bits.items() if each is not None}
    for name, array in held.items():
        if array.dtype != torch.int32:
            raise ArgumentError(f"the layer's packed {name} were converted to {array.dtype}; load the layer again")
    weight = QuantizedWeight.rebuilt(form, {name: each.contiguous().view(ARRAYS[name]) for name, each in held.items()})
    return weight if settled and all(map(Tensor.is_contiguous, held.values())) else replace(weight, settled=False)


class _Kept(NamedTuple):
    """What saves host time for as long as the arrays stay where they are."""

    addresses: tuple[int, int]
    weight: QuantizedWeight
    product: Repeater


class PackedModule(torch.nn.Module):
    """Its arrays are int32 buffers, which code that casts the floats of a model leaves alone."""

    units: Tensor
    gains: Tensor
    order: Tensor | None
    _is_hf_initialized = True  # transformers must not draw random values for it.
    _kept: _Kept | None = None

    def __init__(self, weight: QuantizedWeight, device: torch.device | None = None) -> None:
        torch.nn.Module.__init__(self)
        if not isinstance(weight, QuantizedWeight):
            raise ArgumentError(f"weight must come from quantize or from_codes, but is a {type(weight).__name__}")
        self.form, self.float_type = "", torch.float16
        self._hold(weight.to(device or (weight.units.device if isinstance(weight.units, Tensor) else "cpu")))

    @property
    def packed(self) -> QuantizedWeight:
        """The weight. It shares this layer's memory, unless the layer has been joined with others."""
        buffers: Any = self._buffers
        kept, addresses = self._kept, (buffers["units"].data_ptr(), buffers["gains"].data_ptr())
        if kept is not None and kept.addresses == addresses:
            return kept.weight
        weight = from_bits(self.form, {name: buffers[name] for name in ARRAYS}, settled=True)
        self._kept = _Kept(addresses, weight, Repeater(prepare)) if weight.settled else None
        return weight

    def operands(self) -> tuple[list[Tensor], str]:
        """The weight as the operators of `torch_ops` take it. A compiler can trace this."""
        names = ["units", "gains", *["order"] * (self.order is not None)]
        return [getattr(self, name).contiguous().view(ARRAYS[name]) for name in names], describe(
            names, False, self.form
        )

    def share(self, form: str, arrays: Mapping[str, Tensor]) -> None:
        """Takes these arrays as they are, in place of its own."""
        for name in ARRAYS:
            self.register_buffer(name, arrays[name].view(torch.int32) if name in arrays else None, persistent=False)
        self.form, self._kept = form, None
        self._wait_for_writes()

    def _hold(self, weight: QuantizedWeight) -> None:
        self.shape, self.group_size, self.weight_dtype = weight.shape, weight.group_size, weight.dtype.name
        held = {name: array for name in ARRAYS if (array := self._buffers.get(name)) is not None}
        alike = weight.form == self.form and held.keys() == weight.arrays.keys() and weight.order is None
        if alike and self.units.device == weight.units.device:
            for name, array in held.items():
                array.copy_(weight.arrays[name].view(torch.int32))  # In place, so that captured graphs see it.
            self._wait_for_writes()
        else:
            self.share(weight.form, {name: array.clone() for name, array in weight.arrays.items()})

    def _wait_for_writes(self) -> None:
        """A product starts to read its weight before the kernel ahead of it has ended."""
        if self.units.is_cuda:
            torch.cuda.current_stream(self.units.device).synchronize()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Every cast and move of a module comes here. `type` converts integers too, so it may only move the arrays."""
        held = {name: array for name in ARRAYS if (array := self._buffers[name]) is not None}

        def sparing(tensor: Tensor) -> Tensor:
            if not any(tensor is array for array in held.values()):
                return fn(tensor)
            probe = fn(tensor.new_empty(0))
            if probe.dtype == tensor.dtype and (probe.device != tensor.device or probe.is_shared()):
                return fn(tensor).contiguous()
            return tensor.to(probe.device)

        floats = fn(self.units.new_empty(0, dtype=self.float_type)).dtype
        super()._apply(sparing, recurse)
        self.float_type, self._kept = floats, None
        self._wait_for_writes()
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_kept": None}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + PREFIX + name: array for name, array in self.packed.state_dict().items()})

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """The layer takes the stored type and group size, whatever it had. A weight that is refused changes nothing."""
        keys = {name: prefix + PREFIX + name for name in ("header", "table", *ARRAYS)}
        state = {name: state_dict.pop(key) for name, key in keys.items() if key in state_dict}
        if not state:
            missing_keys += [keys[name] for name in ("header", "units", "gains")]
        else:
            try:
                weight = QuantizedWeight.from_state_dict(state)
                if weight.shape != self.shape:
                    raise ArgumentError(f"the stored weight has shape {weight.shape}, but the layer's is {self.shape}")
            except WarpyardError as error:
                error_msgs.append(f"{prefix}packed: {error}")
                return
            self._hold(weight if local_metadata.get("assign_to_params_buffers") else weight.to(self.units.device))
            for marker in (prefix + "weight", prefix[:-1]):  # `save_pretrained` leaves an empty tensor there.
                if marker in state_dict and not state_dict[marker].numel():
                    del state_dict[marker]
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
