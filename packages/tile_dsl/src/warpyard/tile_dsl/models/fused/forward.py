"""The `forward` of an optimised model: it decides for each call between the fused decoder and the model's own."""

from __future__ import annotations

import inspect
import threading
import weakref
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache
from transformers.modeling_outputs import CausalLMOutputWithPast, MoeCausalLMOutputWithPast

from .decoder import Decoder
from .families import family_of
from .leases import Lease, can_lease, lease_of
from .recognition import Watch, obstacle
from .slots import Place, Slots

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
_INDICES = (torch.int32, torch.int64)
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

    def is_plain(self) -> bool:
        """Whether the arguments have the types and shapes that `generate` gives them by default."""
        tokens, positions = self.tokens, self.positions
        given = [tokens, *(each for each in (positions, self.mask) if each is not None)]
        if not all(type(each) is Tensor and each.ndim == 2 and each.device == tokens.device for each in given):
            return False
        if positions is not None and (positions.dtype not in _INDICES or positions.shape[1] != tokens.shape[1]):
            return False
        return (
            tokens.dtype in _INDICES
            and tokens.numel() > 0
            and (positions is None or len(positions) in (1, len(tokens)))
            and type(self.keep) is int
            and (self.cache is None or type(self.cache) is DynamicCache)
        )


class FusedForward:
    """`calls` counts the calls that the fused decoder has served."""

    def __init__(self, model: Any) -> None:
        self.model, self.calls = model, 0
        self._state: State | None = None
        self._last = threading.local()

    @property
    def __wrapped__(self) -> Any:
        return type(self.model).forward.__get__(self.model)

    @property
    def __signature__(self) -> inspect.Signature:
        """`generate` chooses its arguments by it."""
        return inspect.signature(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return FusedForward, (self.model,)

    def is_wanted(self) -> bool:
        return family_of(self.model) is not None and vars(self.model).get("forward", self) is self

    def apply_to_model(self, *arguments: Any, **options: Any) -> Any:
        """Stands in for `Module._apply`, so that moving the model frees the memory that it had."""
        self._state = None
        return type(self.model)._apply(self.model, *arguments, **options)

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
        return type(self.model).forward(self.model, *arguments, **options) if found is None else found

    def _request(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Request | None:
        """None if the call asks for something that only the model's own layers give."""
        get: Any = options.get
        tokens = arguments[0] if arguments else get("input_ids")
        cache = get("past_key_values") if get(_CACHE) is None else get(_CACHE)
        request = Request(tokens, get("attention_mask"), get("position_ids"), cache, get("logits_to_keep", 0))
        if self.model.training or not _wants_only_logits(options, vars(self.model.config)) or not request.is_plain():
            return None
        is_captured = tokens.is_cuda and torch.cuda.is_current_stream_capturing()
        return None if is_captured or torch._C._is_any_autocast_enabled() or torch.jit.is_tracing() else request

    def _serve(self, request: Request) -> Any:
        decoder, slots, _ = self.current()
        tokens, cache = request.tokens, request.cache
        if isinstance(decoder, str) or slots is None or decoder.device != tokens.device:
            return None
        found = _place_of(request, tokens.shape[1] + (0 if cache is None else int(cache.get_seq_length())))
        if found is None:
            return None
        place, reach = found
        cache = DynamicCache(config=self.model.config) if cache is None else cache
        if (lease := lease_of(cache, slots)) is None or lease.slot.batch != len(tokens):
            if not can_lease(cache, decoder, len(tokens)):
                return None
            lease = Lease(cache, slots, len(tokens), reach)
        lease.make_room(reach)
        logits = lease.slot.run(tokens, request.positions, place, request.keep)
        lease.length, self._last.lease = place.end, weakref.ref(lease)
        self.calls += 1
        output = MoeCausalLMOutputWithPast if decoder.has_experts else CausalLMOutputWithPast
        return output(logits=logits, **{_CACHE: cache})

    def take_last_lease(self) -> Lease | None:
        """That of this thread's last call, if the fused decoder served it."""
        reference = vars(self._last).pop("lease", None)
        return None if reference is None else reference()


def _wants_only_logits(options: dict[str, Any], config: dict[str, Any]) -> bool:
    """Logits and the cache, of causal attention. An option that the call leaves out comes from the config."""
    for name, value in options.items():
        if name not in _SERVED and not (value is None or value is False or (isinstance(value, dict) and not value)):
            return False
    if any(config.get(name) or config.get("_" + name) for name in _EXTRA_OUTPUTS):
        return False
    switches = "use_cache", "return_dict", "is_causal"
    return all((config.get(name) if options.get(name) is None else options[name]) is not False for name in switches)


def _place_of(request: Request, end: int) -> tuple[Place, int] | None:
    """Where the tokens go and the capacity that this needs, or None unless all padding is on the left."""
    (batch, count), mask, positions = request.tokens.shape, _on_host(request.mask), _on_host(request.positions)
    positions = np.arange(end - count, end)[None] if positions is None else positions
    reach = max(end, int(positions.max()) + 1)
    if positions.min() < 0 or reach > end + _FARTHEST_JUMP:
        return None
    if mask is None and (np.diff(positions) != 1).any():  # transformers may take a jump for the start of another text.
        return None
    seen = np.ones((batch, end), bool) if mask is None else mask != 0
    if seen.shape != (batch, end) or ((starts := seen.argmax(1)) + seen.sum(1) != end).any():
        return None
    return Place(starts.tolist(), end, np.broadcast_to(positions[:, -1], batch).tolist()), reach


def _on_host(tensor: Tensor | None) -> Any:
    return None if tensor is None else (tensor.cpu().float() if tensor.is_floating_point() else tensor.cpu()).numpy()
