"""The values of a packed weight as a tensor, for code that reads `layer.weight`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from warpyard.core import UnsupportedError

from .packed import PackedModule, from_bits

_READ_ONLY = (
    "the weight of a quantised layer cannot be changed. To merge an adapter or edit a weight, "
    "do so in the float model and quantise that"
)


@torch.library.custom_op("warpyard::packed_values", mutates_args=())
def packed_values(
    units: Tensor, gains: Tensor, order: Tensor | None, form: str, shape: list[int], dtype: torch.dtype
) -> Tensor:
    """The weight as products see it."""
    return from_bits(form, {"units": units, "gains": gains, "order": order}).dequantize().to(dtype).contiguous()


packed_values.register_fake(lambda units, gains, order, form, shape, dtype: units.new_empty(shape, dtype=dtype))


class Values(Tensor):
    """It has a shape, a type and a device but no memory: each operation on it dequantises the weight."""

    layer: PackedModule
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls: Any, layer: PackedModule) -> Any:
        made = Tensor._make_wrapper_subclass(cls, layer.shape, dtype=layer.float_type, device=layer.units.device)
        made.layer = layer
        return made

    def __repr__(self, **options: Any) -> str:
        return f"the values of {self.layer.packed}"

    @property
    def data(self) -> Tensor:
        return self

    @data.setter
    def data(self, value: Tensor) -> None:
        raise UnsupportedError(_READ_ONLY)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise UnsupportedError(_READ_ONLY)

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if operator is torch.ops.aten.detach.default:
            return Values(arguments[0].layer)
        named = dict(zip((each.name for each in operator._schema.arguments), arguments, strict=False)) | (options or {})
        for each in operator._schema.arguments:
            if each.alias_info is not None and each.alias_info.is_write and isinstance(named.get(each.name), Values):
                raise UnsupportedError(_READ_ONLY)
        arguments, options = tree_map_only(
            Values, lambda each: each.layer.packed.dequantize().to(each.dtype), (arguments, options or {})
        )
        return operator(*arguments, **options)
