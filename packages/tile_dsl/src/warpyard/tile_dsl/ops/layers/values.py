"""The values of a packed weight as a tensor, for code that reads `layer.weight`."""

from __future__ import annotations

from collections.abc import Callable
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


def values_of(layer: PackedModule) -> Tensor:
    dtype = layer.float_type
    return Values(lambda: layer.packed.dequantize().to(dtype), layer.shape, dtype, layer.units.device)


class Values(Tensor):
    """It has a shape, a type and a device but no memory: each operation on it calls `compute`.

    A write would be lost, so it is refused, also through a view.
    """

    compute: Callable[[], Tensor]
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls: Any, compute: Callable[[], Tensor], shape: Any, dtype: torch.dtype, device: torch.device) -> Any:
        made = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        made.compute = compute
        return made

    def __repr__(self, **options: Any) -> str:
        return repr(self.compute())

    def numpy(self, **options: Any) -> Any:
        return self.compute().numpy(**options)

    def tolist(self) -> Any:
        return self.compute().tolist()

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
            return Values(arguments[0].compute, arguments[0].shape, arguments[0].dtype, arguments[0].device)
        named = dict(zip((each.name for each in operator._schema.arguments), arguments, strict=False)) | (options or {})
        for each in operator._schema.arguments:
            if each.alias_info is not None and each.alias_info.is_write and isinstance(named.get(each.name), Values):
                raise UnsupportedError(_READ_ONLY)
        arguments, options = tree_map_only(Values, lambda each: each.compute(), (arguments, options or {}))
        found = operator(*arguments, **options)
        if not operator.is_view:
            return found
        return tree_map_only(Tensor, lambda view: Values(view.contiguous, view.shape, view.dtype, view.device), found)
