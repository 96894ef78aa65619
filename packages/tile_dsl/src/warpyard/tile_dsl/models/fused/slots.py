"""Memory of a fixed size for a batch of sequences, with the CUDA graph of a decoding step on it."""

from __future__ import annotations

import threading
from collections import deque

import torch
from torch import Tensor

from .decoder import Decoder

_SPARE_TOKENS = 256
_capturing = threading.Lock()


class Slot:
    """A graph holds addresses, so each slot has its own."""

    def __init__(self, decoder: Decoder, batch: int, length: int) -> None:
        step = max(1 << length.bit_length() >> 2, 1024)  # A long text moves to a larger slot only a few times.
        self.decoder, self.batch, self.capacity = decoder, batch, -(-(length + _SPARE_TOKENS) // step) * step
        with torch.inference_mode(False), torch.no_grad():
            self.memory = decoder.memory(batch, self.capacity)
            self.tokens, self.positions = torch.zeros(2, batch, 1, dtype=torch.int64, device=decoder.device)
        self.graph: torch.cuda.CUDAGraph | None = None
        self._stream: torch.cuda.Stream | None = None
        self._next: tuple[list[int], int] | None = None

    def follow_current_stream(self) -> None:
        """Orders what follows after the slot's earlier work, which another caller may have left on another stream."""
        if self.tokens.is_cuda:
            last, self._stream = self._stream, torch.cuda.current_stream(self.decoder.device)
            if last is not None and last != self._stream:
                self._stream.wait_stream(last)

    def is_ready(self, starts: list[int], end: int) -> bool:
        """Whether the device already has these ranges of tokens. Each step leaves those of the next."""
        return self._next == (starts, end)

    def run(self, tokens: Tensor, positions: Tensor, starts: list[int], end: int, keep: int) -> Tensor:
        """Appends the tokens so that they end at `end`, and gives the logits of the last `keep`."""
        if not self.is_ready(starts, end):
            self.memory.ranges.copy_(torch.tensor([(start, end) for start in starts], dtype=torch.int32, device="cpu"))
        self._next = None
        if tokens.shape[1] > 1:
            return self.decoder(tokens, positions.expand_as(tokens).contiguous(), self.memory, keep)
        self.tokens.copy_(tokens)
        self.positions.copy_(positions)
        if self.graph is not None:
            self.graph.replay()
            logits = self._logits.clone()
        else:
            logits = self._step_and_capture() if tokens.is_cuda else self._step()
        self._next = starts, end + 1
        return logits

    def _step(self) -> Tensor:
        logits = self.decoder(self.tokens, self.positions, self.memory, 1)
        self.memory.ranges[:, 1].add_(1)
        return logits

    def _step_and_capture(self) -> Tensor:
        """The step runs first, on the stream of the capture, so that kernels are loaded and workspaces made."""
        device, graph = self.decoder.device, torch.cuda.CUDAGraph()
        current, own = torch.cuda.current_stream(device), torch.cuda.Stream(device)
        own.wait_stream(current)
        with _capturing, torch.cuda.stream(own), torch.inference_mode(False), torch.no_grad():
            logits = self._step()
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._logits = self._step()
            finally:
                graph.capture_end()
        current.wait_stream(own)
        logits.record_stream(current)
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
