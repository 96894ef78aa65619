"""AWQ's "gemm" layout: each word has eight outputs, in the order 0, 2, 4, 6, 1, 3, 5, 7."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ...ops.layers.stored import Reader, Tensors
from ...utils import cdiv
from .fields import FLOATS, group_setting, integers, setting, unpack


class Awq(Reader):
    def __init__(self, config: Mapping[str, Any]) -> None:
        setting(config, "bits", [4], 4)
        for name in ("version", "format"):
            setting(config, name, ["gemm"], "gemm")
        self.size = group_setting(config, 128)

    def read(self, tensors: Tensors, shape: tuple[int, ...]) -> dict[str, Any]:
        n, k = shape
        groups = cdiv(k, self.size or k)
        codes = _by_output(tensors.take("qweight", "I32", (k, n // 8)))
        zeros = _by_output(tensors.take("qzeros", "I32", (groups, n // 8)))
        return integers(codes, 4, self.size, tensors.take("scales", FLOATS, (groups, n)).T, zeros)


def _by_output(words: Tensor) -> Tensor:
    fields = unpack(words, 4, 8 * words.shape[1])
    return fields.reshape(len(words), -1, 2, 4).permute(1, 3, 2, 0).reshape(-1, len(words))
