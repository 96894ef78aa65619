"""Keeping the contents of a `DynamicCache` in a slot, for as long as nothing else looks at them.

The cache stays the caller's own object. Its layers become instances of subclasses that answer for their length. The
first use of their keys or values puts copies of them back, and the layers are as they would have been all along.
"""

from __future__ import annotations

import weakref
from typing import Any

from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from .decoder import Decoder
from .slots import Slot, Slots


def _ending_the_lease(name: str) -> property:
    def read(layer: Any) -> Any:
        layer.lease.end()
        return getattr(layer, name)

    def write(layer: Any, value: Any) -> None:
        layer.lease.end()
        setattr(layer, name, value)

    return property(read, write)


def _copy(layer: Any, protocol: int) -> Any:
    layer.lease.end()
    return layer.__reduce_ex__(protocol)


def _leased(base: type, *contents: str) -> type:
    members = {"get_seq_length": lambda layer: layer.lease.length, "__reduce_ex__": _copy}
    return type(base.__name__, (base,), members | {name: _ending_the_lease(name) for name in contents})


_LEASED: dict[type, type] = {
    DynamicLayer: _leased(DynamicLayer, "keys", "values"),
    DynamicSlidingWindowLayer: _leased(DynamicSlidingWindowLayer, "keys", "values", "cumulative_length", "record_past"),
}


def lease_of(cache: Any, slots: Slots) -> Lease | None:
    layers = cache.layers
    lease = getattr(layers[0], "lease", None) if layers else None
    return lease if lease is not None and lease.slots is slots and lease.cache() is cache else None


def can_lease(cache: Any, decoder: Decoder, batch: int) -> bool:
    """Whether the cache holds just what the decoder would have put there."""
    if cache.offloading or len(cache.layers) not in (0, len(decoder.blocks)):
        return False
    if not cache.layers:
        return cache.layer_class_to_replicate is DynamicLayer
    length = cache.get_seq_length()
    for layer, block in zip(cache.layers, decoder.blocks, strict=True):
        keys, own = getattr(layer, "keys", None), block.attention
        window = getattr(layer, "sliding_window", None)
        if type(layer) not in _LEASED or getattr(layer, "record_past", False) or window not in (None, own.window):
            return False
        shape = (batch, own.heads[1], min(length, window - 1) if window else length, own.size)
        if layer.get_seq_length() != length or window == 1:
            return False
        if length and (keys is None or (keys.shape, keys.dtype, keys.device) != (shape, decoder.dtype, decoder.device)):
            return False
    return True


class Lease:
    """The slot returns to `slots` when the lease ends, or when nothing refers to the cache's layers any more."""

    def __init__(self, cache: DynamicCache, slots: Slots, batch: int, needed: int) -> None:
        self.slots, self.cache, self.length = slots, weakref.ref(cache), int(cache.get_seq_length())
        self._hold(slots.take(batch, needed))
        cache.layers += [DynamicLayer() for _ in slots.decoder.blocks[len(cache.layers) :]]
        self._layers = [weakref.ref(layer) for layer in cache.layers]
        memory, layer = self.slot.memory, Any
        for layer, keys, values in zip(cache.layers, memory.keys, memory.values, strict=True):
            if self.length:
                held = slice(self.length - layer.keys.shape[2], self.length)
                keys[:, :, held], values[:, :, held] = layer.keys, layer.values
            layer.lazy_initialization(keys, values)
            layer.lease, layer.__class__ = self, _LEASED[type(layer)]

    def _hold(self, slot: Slot) -> None:
        slot.drop_step_ahead()
        self.slot, self._give_back = slot, weakref.finalize(self, self.slots.give_back, slot)

    @property
    def is_running(self) -> bool:
        return self._give_back.alive

    def make_room(self, needed: int) -> None:
        if needed > self.slot.capacity:
            self.slot.drop_step_ahead()
            old, larger = self.slot.memory, Slot(self.slots.decoder, self.slot.batch, needed)
            for source, target in ((old.keys, larger.memory.keys), (old.values, larger.memory.values)):
                target[..., : self.length, :] = source[..., : self.length, :]
            self._give_back.detach()
            self._hold(larger)

    def end(self) -> None:
        self.slot.drop_step_ahead()
        for index, reference in enumerate(self._layers):
            layer: Any = reference()
            if layer is None:
                continue
            layer.__class__, first = type(layer).__base__, 0
            del layer.lease
            if layer.is_sliding:
                layer.cumulative_length, first = self.length, max(self.length - layer.sliding_window + 1, 0)
            if self.length:
                layer.keys, layer.values = (
                    each[index, :, :, first : self.length].clone() for each in self.slot.memory[:2]
                )
        self._give_back()
