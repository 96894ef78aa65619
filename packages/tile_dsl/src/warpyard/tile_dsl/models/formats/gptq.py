"""GPTQ: a stream of codes down each output's column, and a stream of zero points along each group's row."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ...ops.layers.stored import Reader, Tensors
from ...utils import cdiv
from .fields import FLOATS, group_setting, in_order, integers, setting, unpack, words_for


class Gptq(Reader):
    def __init__(self, config: Mapping[str, Any]) -> None:
        self.bits, self.size = setting(config, "bits", range(2, 9), 4), group_setting(config, 128)
        key = "checkpoint_format" if config.get("checkpoint_format") else "format"
        self.is_v1 = setting(config, key, ("gptq", "gptq_v2"), "gptq") == "gptq"
        self.is_symmetric, self.is_ordered = config.get("sym", True), config.get("desc_act", False)
        for name in ("dynamic", "is_marlin_format"):  # Settings for single layers, and another layout.
            if config.get(name) and not (name == "dynamic" and all(key.startswith("-:") for key in config[name])):
                setting(config, name, [None])

    def read(self, tensors: Tensors, shape: tuple[int, ...]) -> dict[str, Any]:
        (n, k), bits = shape, self.bits
        groups = cdiv(k, self.size or k)
        codes = unpack(tensors.take("qweight", "I32", (words_for(k, bits), n)).T, bits, k)
        zeros = self._zeros(tensors.take("qzeros", "I32", (groups, words_for(n, bits))), n).T
        is_centred = self.is_symmetric and bool((zeros == 1 << bits - 1).all())
        scales = tensors.take("scales", FLOATS, (groups, n)).T
        found = integers(codes, bits, self.size, scales, None if is_centred else zeros)
        if "g_idx" not in tensors and not self.is_ordered:
            return found
        return in_order(found, tensors.take("g_idx", "I32 I64", (k,)), self.size, tensors.prefix + "g_idx")

    def _zeros(self, words: Tensor, count: int) -> Tensor:
        """Version 1 stores each zero point less one.

        GPTQModel subtracts from whole words where the fields fill them, so a 0 borrows from the next field: the 4-bit
        zero points 0 and 5 are stored as 0x50 - 0x11 = 0x3F. Adding to whole words undoes that.
        """
        if not self.is_v1:
            return unpack(words, self.bits, count)
        if 32 % self.bits == 0:
            return unpack(words + 0xFFFFFFFF // ((1 << self.bits) - 1), self.bits, count)
        return unpack(words, self.bits, count) + 1 & (1 << self.bits) - 1
