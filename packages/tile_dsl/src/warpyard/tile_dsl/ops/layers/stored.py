"""The tensors of a checkpoint, by layer, and the readers that turn them into packed weights."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor

from warpyard.core import ArtifactError, WarpyardError

from ..lowbit.quantize import concatenate, from_codes
from ..lowbit.weight import QuantizedWeight
from .experts import WEIGHTS, is_experts
from .packed import PREFIX

_EXPERT_PARTS = {"gate_up_proj": (("gate_proj", "up_proj"), ("w1", "w3")), "down_proj": (("down_proj",), ("w2",))}
"""What files that hold one matrix for each expert call the parts of a weight."""

_PER_ROW = ("codes", "scales", "zeros", "global_scale")


class Entry(NamedTuple):
    """A tensor in a file."""

    key: str
    file: Any


class Tensors:
    """Those of one stored matrix, by the ends of their names. Each is checked as it is taken."""

    def __init__(self, prefix: str, entries: Mapping[str, Entry]) -> None:
        self.prefix, self.entries, self.device = prefix, entries, torch.device("cpu")
        self.unread = set(entries)

    def __contains__(self, name: str) -> bool:
        return name in self.entries

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._slice(name).get_shape())

    def kind(self, name: str) -> str:
        """The element type, as safetensors names it."""
        return str(self._slice(name).get_dtype())

    def check(self, name: str, kinds: str | None, *shapes: tuple[int, ...]) -> None:
        """`kinds` has the allowed element types, with spaces between them."""
        kind, shape = self.kind(name), self.shape(name)
        key = self.entries[name].key
        if kinds is not None and kind not in kinds.split():
            raise ArtifactError(f"{key} has type {kind}, but must have {' or '.join(kinds.split())}")
        if shapes and shape not in shapes:
            raise ArtifactError(
                f"{key} has shape {shape}, but must have {' or '.join(map(str, dict.fromkeys(shapes)))}"
            )

    def take(self, name: str, kinds: str | None = None, *shapes: tuple[int, ...]) -> Tensor:
        self.check(name, kinds, *shapes)
        self.unread.discard(name)
        key, file = self.entries[name]
        return file.get_tensor(key).to(self.device)

    def ignore(self, *names: str) -> None:
        self.unread -= set(names)

    def nbytes(self) -> int:
        bits = {name: int(re.findall(r"\d+", self.kind(name) + " 8")[0]) for name in self.entries}
        return sum(torch.Size(self.shape(name)).numel() * each for name, each in bits.items()) // 8

    def _slice(self, name: str) -> Any:
        if name not in self.entries:
            raise ArtifactError(f"the checkpoint lacks the tensor {self.prefix}{name}")
        key, file = self.entries[name]
        return file.get_slice(key)


class Reader:
    """A format. It is made from a checkpoint's `quantization_config`, and refuses a variant that it does not know."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config

    def is_packed(self, tensors: Tensors) -> bool:
        """A matrix that was left in floats has nothing but its weight and its bias."""
        is_narrow = "weight" in tensors and tensors.kind("weight") not in ("F16", "BF16", "F32", "F64")
        return is_narrow or bool(tensors.entries.keys() - {"weight", "bias"})

    def read(self, tensors: Tensors, shape: tuple[int, ...]) -> dict[str, Any] | QuantizedWeight:
        """The weight, or the arguments of `from_codes` for it, with any `global_scale` given for each row."""
        raise NotImplementedError


class OwnReader(Reader):
    """What `save_pretrained` writes."""

    def is_packed(self, tensors: Tensors) -> bool:
        is_emptied = "weight" in tensors and tensors.shape("weight") == (0,)
        return is_emptied or any(name.startswith(PREFIX) for name in tensors.entries)

    def read(self, tensors: Tensors, shape: tuple[int, ...]) -> QuantizedWeight:
        tensors.ignore("weight")
        names = [name for name in tensors.entries if name.startswith(PREFIX)]
        return QuantizedWeight.from_state_dict({name.removeprefix(PREFIX): tensors.take(name) for name in names})


READERS: dict[str, Callable[[Mapping[str, Any]], Reader]] = {"warpyard": OwnReader}
"""By `quant_method`. Importing `models` adds the formats of other tools."""


class StoredWeight(NamedTuple):
    """A weight's shape, and where it lies: for each expert, or just once, the matrices that lie one below the other."""

    shape: tuple[int, ...]
    parts: list[list[Tensors]]
    by_expert: bool = False

    def nbytes(self) -> int:
        return sum(each.nbytes() for row in self.parts for each in row)

    def read(self, reader: Reader, device: torch.device) -> QuantizedWeight:
        first = self.parts[0]
        shape = (self.shape[1] // len(first), self.shape[2]) if self.by_expert else self.shape
        try:
            columns = []
            for column in zip(*self.parts, strict=True):
                found = [_read_whole(reader, each, shape, device) for each in column]
                one = _stacked(found) if self.by_expert else found[0]
                columns.append(one if isinstance(one, QuantizedWeight) else from_codes(**one))
            weight = columns[0] if len(columns) == 1 else concatenate(columns)
            if weight.shape != self.shape:
                raise ArtifactError(f"the stored weight has shape {weight.shape}, but the layer's is {self.shape}")
        except WarpyardError as error:
            raise ArtifactError(f"cannot load {first[0].prefix.rstrip('._')}: {error}") from None
        return weight


def _read_whole(reader: Reader, tensors: Tensors, shape: tuple[int, ...], device: torch.device) -> Any:
    tensors.device = device
    found = reader.read(tensors, shape)
    if unread := sorted(tensors.unread - {"bias"}):
        raise ArtifactError(f"{tensors.entries[unread[0]].key} is not part of the format as Warpyard knows it")
    return found


def _stacked(experts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    found = dict(experts[0])
    if any(each.get("order") is not None for each in experts):
        plain = torch.arange(found["codes"].shape[-1], device=found["codes"].device)
        found["order"] = torch.stack([plain if each.get("order") is None else each["order"] for each in experts])
    for name in {name for each in experts for name in each} - {"order"}:
        values = [each.get(name) for each in experts]
        if name in _PER_ROW and all(isinstance(each, Tensor) and each.shape == found[name].shape for each in values):
            found[name] = torch.stack(values)
        elif any(isinstance(each, Tensor) or each != values[0] for each in values):
            raise ArtifactError(f"the experts of one layer differ in their {name}")
    return found


class Checkpoint:
    """`rename` gives the model's name for a key of the files."""

    def __init__(self, files: Iterable[str], rename: Callable[[str], str], layers: Iterable[str]) -> None:
        self._layers: dict[str, dict[str, Entry]] = {name: {} for name in layers}
        self._prefixes: dict[str, str] = {}
        self.others: dict[str, Entry] = {}
        for path in files:
            if not str(path).endswith(".safetensors"):
                raise ArtifactError(f"{path} is not a safetensors file, as those of a quantised checkpoint must be")
            file = safe_open(path, "pt")
            for key in file.keys():  # noqa: SIM118
                self._add(rename(key), Entry(key, file))

    def _add(self, name: str, entry: Entry) -> None:
        owner = name
        while owner := owner.rpartition(".")[0]:
            if owner in self._layers:
                own = name[len(owner) + 1 :]
                self._layers[owner][own], self._prefixes[owner] = entry, entry.key.removesuffix(own)
                return
        self.others[name] = entry

    def weights(self, name: str, layer: torch.nn.Module, shapes: Sequence[tuple[int, ...]]) -> list[StoredWeight]:
        """Where the files would have each of the layer's weights."""
        entries, prefix = self._layers[name], self._prefixes.get(name, name + ".")
        if not is_experts(layer):
            return [StoredWeight(shapes[0], [[Tensors(prefix, entries)]])]
        groups: dict[str, dict[str, Entry]] = defaultdict(dict)
        for own, entry in entries.items():
            if parts := re.fullmatch(r"(\d+\.\w+|gate_up_proj|down_proj)[._]?(.*)", own):
                groups[parts[1]][parts[2] or "weight"] = entry
        found = []
        for weight, shape in zip(WEIGHTS, shapes, strict=True):
            spelling = next((each for each in _EXPERT_PARTS[weight] if f"0.{each[0]}" in groups), None)
            if spelling is None:
                found.append(StoredWeight(shape, [[Tensors(f"{prefix}{weight}_", groups[weight])]]))
            else:
                rows = [[f"{expert}.{part}" for part in spelling] for expert in range(shape[0])]
                found.append(
                    StoredWeight(shape, [[Tensors(f"{prefix}{p}.", groups[p]) for p in row] for row in rows], True)
                )
        return found
