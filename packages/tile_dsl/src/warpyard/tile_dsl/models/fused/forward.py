"""The `forward` of an optimised model: it decides for each call between the fused decoder and the model's own."""

from __future__ import annotations

import inspect
import threading
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache
from transformers.modeling_outputs import CausalLMOutputWithPast, MoeCausalLMOutputWithPast

from .decoder import Decoder, Sparse
from .families import family_of
from .leases import Lease, can_lease, lease_of
from .recognition import Watch, obstacle
from .slots import Slots

_CACHE = "cache" if "cache" in CausalLMOutputWithPast.__dataclass_fields__ else "past_key_values"
"""Later releases of transformers renamed the argument and the output."""

_SERVED = frozenset(
    (
        "input_ids",
        "attention_mask",
        "position_ids",
        "past_key_values",
        _CACHE,
        "use_cache",
        "logits_to_keep",
        "return_dict",
    )
)
_EXTRA_OUTPUTS = ("output_attentions", "output_hidden_states", "output_router_logits")
_FARTHEST_JUMP = 4096
"""How far positions may run ahead of the cache, whose capacity is also that of the table of angles."""

_building = threading.Lock()


class State(NamedTuple):
    """What was made of the model as it last was."""

    decoder: Decoder | str
    """Or the reason why there is none."""
    slots: Slots | None = None
    watch: Watch | None = None


class Request(NamedTuple):
    tokens: Tensor
    mask: Tensor | None
    positions: Tensor | None
    cache: Any
    keep: int


class FusedForward:
    """`calls` counts the calls that the fused decoder has served."""

    def __init__(self, model: Any) -> None:
        self.model, self.calls = model, 0
        self.__wrapped__ = type(model).forward.__get__(model)
        self._state: State | None = None
        self._aside: torch.cuda.Stream | None = None

    @property
    def __signature__(self) -> inspect.Signature:
        """`generate` chooses its arguments by it."""
        return inspect.signature(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return FusedForward, (self.model,)

    def is_wanted(self) -> bool:
        return family_of(self.model) is not None and vars(self.model).get("forward", self) is self

    def forget(self) -> None:
        """Lets go of the tensors and the graphs. The next call makes them again."""
        self._state = None

    def current(self) -> State:
        with _building:
            if self._state is None or (self._state.watch is not None and self._state.watch.has_changed()):
                self._state = None
                self._state = self._build()
            return self._state

    def _build(self) -> State:
        model, family = self.model, family_of(self.model)
        if family is None:
            return State("Warpyard does not know this family, so its attention and its norms are those of transformers")
        if (reason := obstacle(model, family)) or not self.is_wanted():
            return State(reason or "its forward has been replaced", None, Watch(model))
        with torch.inference_mode(False), torch.no_grad():
            decoder = Decoder(model, family)
        return State(decoder, Slots(decoder), Watch(model))

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        is_plain = not torch.compiler.is_compiling() and not torch.is_grad_enabled() and len(arguments) <= 1
        request = self._request(arguments, options) if is_plain else None
        found = None if request is None else self._serve(request)
        return self.__wrapped__(*arguments, **options) if found is None else found

    def _request(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Request | None:
        """None if the call asks for something that only the model's own layers give."""
        model, get = self.model, options.get
        config, tokens = vars(model.config), arguments[0] if arguments else get("input_ids")
        if model.training or type(tokens) is not Tensor or tokens.ndim != 2 or not tokens.numel():
            return None
        if any(value is not None and value is not False for name, value in options.items() if name not in _SERVED):
            return None
        if (
            any(config.get(name) or config.get("_" + name) for name in _EXTRA_OUTPUTS)
            or config.get("is_causal") is False
        ):
            return None
        if any(
            (config.get(name) if get(name) is None else get(name)) is False for name in ("use_cache", "return_dict")
        ):
            return None
        if torch._C._is_any_autocast_enabled() or torch.jit.is_tracing() or get("is_causal") is False:
            return None
        if tokens.is_cuda and torch.cuda.is_current_stream_capturing():
            return None
        cache = get("past_key_values") if get(_CACHE) is None else get(_CACHE)
        request = Request(tokens, get("attention_mask"), get("position_ids"), cache, get("logits_to_keep", 0))
        for each in (tokens, request.mask, request.positions):
            if each is not None and (type(each) is not Tensor or each.ndim != 2 or each.device != tokens.device):
                return None
        if any(
            each is not None and each.dtype not in (torch.int32, torch.int64) for each in (tokens, request.positions)
        ):
            return None
        if request.positions is not None and request.positions.shape not in (tokens.shape, (1, tokens.shape[1])):
            return None
        return request if type(request.keep) is int and (cache is None or type(cache) is DynamicCache) else None

    def _serve(self, request: Request) -> Any:
        """A step that follows another is launched first and checked while it runs. A failed check discards it."""
        tokens, cache, state, early, before = request.tokens, request.cache, self._state, None, None
        batch, count = tokens.shape
        lease = lease_of(cache, state.slots) if state and state.slots and cache is not None else None
        if lease is not None and (lease.slot.batch, lease.slots.decoder.device) != (batch, tokens.device):
            return None
        length = 0 if cache is None else int(cache.get_seq_length()) if lease is None else lease.length
        positions, end = request.positions, length + count
        if positions is None:
            positions = torch.arange(length, end, device=tokens.device)[None]
        if lease is not None and count == 1 and end <= lease.slot.capacity and lease.slot.is_ready(lease.starts, end):
            before = torch.cuda.current_stream(tokens.device).record_event() if tokens.is_cuda else None
            early = lease.slot.run(tokens, positions, lease.starts, end, 1)

        now = self.current()
        if isinstance(now.decoder, str) or now.slots is None or now.decoder.device != tokens.device:
            return None
        starts, reach = self._read(request, end, before)
        if starts is None:
            return None
        if lease is None or now is not state:
            cache, early = DynamicCache(config=self.model.config) if cache is None else cache, None
            if not can_lease(cache, now.decoder, batch):
                return None
            lease = Lease(cache, now.slots, batch, reach)
        if early is None or starts != lease.starts or reach > lease.slot.capacity:
            lease.make_room(reach)
            lease.slot.follow_current_stream()
            early = lease.slot.run(tokens, positions, starts, end, request.keep)
        lease.starts, lease.length = starts, end
        self.calls += 1
        is_sparse = any(isinstance(block.mlp, Sparse) for block in now.decoder.blocks)
        return (MoeCausalLMOutputWithPast if is_sparse else CausalLMOutputWithPast)(logits=early, **{_CACHE: cache})

    def _read(self, request: Request, end: int, before: torch.cuda.Event | None) -> tuple[list[int] | None, int]:
        """Where each sequence starts, or None unless all padding is on the left; and the capacity that they need."""
        given, (batch, count) = (request.mask, request.positions), request.tokens.shape
        if before is None:
            mask, positions = map(_on_host, given)
        else:  # On the caller's stream the copies would wait for the whole step.
            if self._aside is None or self._aside.device != request.tokens.device:
                self._aside = torch.cuda.Stream(request.tokens.device)
            self._aside.wait_event(before)
            with torch.cuda.stream(self._aside):
                mask, positions = map(_on_host, given)
        reach = end if positions is None else max(end, int(positions.max()) + 1)
        if positions is not None and (positions.min() < 0 or reach > end + _FARTHEST_JUMP):
            return None, end
        if mask is None:  # transformers may take a jump in the positions for the start of another text.
            return [0] * batch if positions is None or count == 1 or (np.diff(positions) == 1).all() else None, reach
        if mask.shape != (batch, end):
            return None, end
        seen = mask != 0
        starts = seen.argmax(1)
        return starts.tolist() if (starts + seen.sum(1) == end).all() else None, reach


def _on_host(tensor: Tensor | None) -> Any:
    return None if tensor is None else (tensor.cpu().float() if tensor.is_floating_point() else tensor.cpu()).numpy()
