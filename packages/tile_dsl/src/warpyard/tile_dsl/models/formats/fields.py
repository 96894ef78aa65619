"""What the formats have in common: streams of bits, groups of columns, and settings."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from warpyard.core import ArtifactError

from ...ops.lowbit.packing import UNIT_COLUMNS
from ...utils import cdiv

FLOATS = "F16 BF16 F32"


def setting(config: Mapping[str, Any], name: str, allowed: Collection[Any], default: Any = None) -> Any:
    value = default if config.get(name) is None else config[name]
    value = value.lower() if isinstance(value, str) else value
    if value not in list(allowed):
        raise ArtifactError(f"the checkpoint's {name} is {value!r}, and Warpyard reads only {list(allowed)}")
    return value


def group_setting(config: Mapping[str, Any], default: int | None = None) -> int | None:
    """None stands for whole rows."""
    size = config.get("group_size", default)
    if size in (None, -1):
        return None
    if not isinstance(size, int) or size <= 0 or size % 16:
        raise ArtifactError(f"the checkpoint's group_size is {size!r}, and Warpyard reads only multiples of 16")
    return size


def words_for(count: int, bits: int) -> int:
    return cdiv(count * bits, 32)


def unpack(packed: Tensor, bits: int, count: int) -> Tensor:
    """The first `count` fields along the last axis, which lie end to end from the lowest bit of the first word."""
    data = packed.flatten().view(torch.uint8).reshape(*packed.shape[:-1], -1)
    if 8 % bits == 0:
        shifts = torch.arange(0, 8, bits, dtype=torch.uint8, device=data.device)
        return (data[..., None] >> shifts & (1 << bits) - 1).flatten(-2)[..., :count]
    first = torch.arange(count, device=data.device) * bits
    low, high = (data[..., (first // 8 + step).clamp(max=data.shape[-1] - 1)].to(torch.int16) for step in (0, 1))
    return ((low | high << 8) >> (first % 8).to(torch.int16) & (1 << bits) - 1).to(torch.uint8)


def grouped(codes: Tensor, dtype: str, size: int | None, scales: Tensor, zeros: Tensor | None = None) -> dict[str, Any]:
    """Arguments of `from_codes`. Groups of a size that the kernels lack are cut into smaller ones."""
    columns = codes.shape[-1]
    if size is not None and size < columns and size % UNIT_COLUMNS:
        fine = size & -size
        group = torch.arange(0, columns, fine, device=codes.device) // size
        size, scales, zeros = fine, scales[..., group], None if zeros is None else zeros[..., group]
    whole = size is None or size >= columns
    return {"codes": codes, "scales": scales, "zeros": zeros, "dtype": dtype, "group_size": None if whole else size}


def integers(codes: Tensor, bits: int, size: int | None, scales: Tensor, zeros: Tensor | None) -> dict[str, Any]:
    """For codes that count from 0. No zero points stand for the middle of the range, which a signed type holds best."""
    if zeros is not None:
        return grouped(codes, f"uint{bits}", size, scales, zeros)
    return grouped((codes.to(torch.int16) - (1 << bits - 1)).to(torch.int8), f"int{bits}", size, scales)


def in_order(found: dict[str, Any], groups: Tensor, size: int | None, name: str) -> dict[str, Any]:
    """Sorts the columns by the group that each belongs to."""
    plain = torch.arange(len(groups), device=groups.device) // (size or len(groups))
    ordered, order = groups.sort(stable=True)
    if not torch.equal(ordered.long(), plain):
        raise ArtifactError(f"{name} does not give each group {size or len(groups)} columns")
    return found if torch.equal(ordered, groups) else found | {"codes": found["codes"][:, order], "order": order}


def powers_of_two(exponents: Tensor) -> Tensor:
    """2^(exponent - 127) for bytes, exactly. 255 gives infinity, which `from_codes` refuses."""
    return torch.where(exponents == 0, 1 << 22, exponents.to(torch.int32) << 23).view(torch.float32)
