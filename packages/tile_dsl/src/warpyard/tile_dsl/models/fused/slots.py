"""Memory of a fixed size for a batch of sequences, with the CUDA graph of a decoding step on it."""

from __future__ import annotations

import threading
from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor

from ...utils.collector import uncollected
from .decoder import Decoder

_SPARE_TOKENS = 256
_LEAST_STEP = 1024
_own_streams = threading.RLock()
"""torch hands out its streams in turn, so one slot may be capturing the stream of another."""


class Place(NamedTuple):
    """Where new tokens go."""

    starts: list[int]
    """Each sequence's first token in the cache, after its padding."""
    end: int
    """One past the new tokens."""
    positions: list[int]
    """Of each sequence's last new token, for the rotary embedding."""

    def following(self) -> Place:
        return Place(self.starts, self.end + 1, [each + 1 for each in self.positions])


class Slot:
    """A graph holds addresses, so each slot has its own. Each step leaves the place of the next on the device."""

    def __init__(self, decoder: Decoder, batch: int, length: int) -> None:
        step = max(1 << length.bit_length() >> 2, _LEAST_STEP)  # A long text moves to a larger slot only a few times.
        self.decoder, self.batch, self.capacity = decoder, batch, -(-(length + _SPARE_TOKENS) // step) * step
        with torch.inference_mode(False), torch.no_grad():
            self._advance = torch.tensor([0, 1] * batch + [1] * batch, dtype=torch.int32, device=decoder.device)
            self._place = torch.zeros_like(self._advance)
            self.memory = decoder.memory(self._place[: 2 * batch].view(batch, 2), self.capacity)
            self._tokens = torch.zeros(batch, 1, dtype=torch.int64, device=decoder.device)
        self.graph: torch.cuda.CUDAGraph | None = None
        self._own = torch.cuda.Stream(decoder.device) if decoder.device.type == "cuda" else None
        self._last_stream: torch.cuda.Stream | None = None
        self._next: Place | None = None
        self._ahead: Place | None = None

    def follow_current_stream(self) -> None:
        """Orders what follows after the slot's earlier work, which may lie on another stream."""
        if self._own is not None:
            last, self._last_stream = self._last_stream, torch.cuda.current_stream(self.decoder.device)
            if last is not None and last != self._last_stream:
                with _own_streams:
                    self._last_stream.wait_stream(last)

    def run(self, tokens: Tensor, positions: Tensor | None, place: Place, keep: int) -> Tensor:
        """Appends the tokens, and gives the logits of the last `keep`."""
        count = tokens.shape[1]
        is_done = count == 1 and place == self._ahead and torch.equal(tokens.long(), self._tokens)
        self.drop_step_ahead()
        if is_done:
            return self._logits.clone()
        if place != self._next:
            ranges = [each for start in place.starts for each in (start, place.end)]
            self._place.copy_(torch.tensor(ranges + place.positions, dtype=torch.int32, device="cpu"))
        self._next = None
        if count > 1:
            given = torch.arange(place.end - count, place.end, device=tokens.device) if positions is None else positions
            return self.decoder(tokens, given.expand_as(tokens).int().contiguous(), self.memory, keep)
        self._tokens.copy_(tokens)
        if self.graph is not None:
            self.graph.replay()
        logits = self._logits.clone() if self.graph else self._step_and_capture() if self._own else self._step()
        self._next = place.following()
        return logits

    def run_ahead(self, tokens: Tensor) -> None:
        """Starts the next step with these tokens, on a stream that the caller does not wait for.

        `run` takes its result if it is asked for just that. Otherwise the step has only written past the text's end.
        """
        place = self._next
        if self.graph is None or place is None or self._ahead or max(place.end - 1, *place.positions) >= self.capacity:
            return
        self._next = None
        self.follow_current_stream()
        self._tokens.copy_(tokens)
        with _own_streams, torch.cuda.stream(self._own):
            self.follow_current_stream()
            self.graph.replay()
        self._ahead, self._next = place, place.following()

    def drop_step_ahead(self) -> None:
        """Its result will not be used, and what the current stream does next comes after it."""
        self._ahead = None
        self.follow_current_stream()

    def _step(self) -> Tensor:
        logits = self.decoder(self._tokens, self._place[2 * self.batch :, None], self.memory, 1)
        self._place += self._advance
        return logits

    def _step_and_capture(self) -> Tensor:
        """The step runs first, on the stream of the capture, so that kernels are loaded and workspaces made."""
        graph = torch.cuda.CUDAGraph()
        with _own_streams, torch.cuda.stream(self._own), torch.inference_mode(False), torch.no_grad():
            self.follow_current_stream()
            logits = self._step()
            with uncollected():  # Destroying the graph of an old model would spoil the capture.
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self._logits = self._step()
                finally:
                    graph.capture_end()
        self.follow_current_stream()
        logits.record_stream(self._last_stream)
        self.graph = graph
        return logits


class Slots:
    """The slots of one decoder. The last one that was given back is kept for the next call."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder, self._idle = decoder, deque[Slot](maxlen=1)

    def take(self, batch: int, length: int) -> Slot:
        try:
            slot = self._idle.pop()
        except IndexError:
            return Slot(self.decoder, batch, length)
        if slot.batch == batch and slot.capacity >= length:
            return slot
        del slot
        return Slot(self.decoder, batch, length)

    def give_back(self, slot: Slot) -> None:
        self._idle.append(slot)
