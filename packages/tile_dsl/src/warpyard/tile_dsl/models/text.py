"""What the commands do with a model: answering a prompt, measuring perplexity, and writing a quantised folder."""

from __future__ import annotations

import gc
import math
import resource
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoTokenizer, TextStreamer

from warpyard.core import ArgumentError

from ..ops.layers.sites import QuantizationReport
from .loading import load

__all__ = ["SafetensorError", "answer", "convert", "encoded", "load", "perplexity", "tokenizer_of"]

_WINDOW = 1024


@dataclass
class Answer:
    text: str
    tokens: int
    first_token_seconds: float
    tokens_per_second: float | None
    """From the second token on, since that one too waits for kernels to be compiled."""
    model_bytes: int
    peak_bytes: int
    """Of the GPU, or without one of the process."""
    device: str

    def summary(self) -> str:
        speed = "" if self.tokens_per_second is None else f", then {self.tokens_per_second:.4g} tokens/s"
        memory = f"the model takes {self.model_bytes / 1e6:.0f} MB, and the peak was {self.peak_bytes / 1e6:.0f} MB"
        return f"{self.tokens} tokens on {self.device}: the first in {self.first_token_seconds:.1f} s{speed}; {memory}"


@dataclass
class Conversion:
    folder: str
    report: QuantizationReport
    tokens: int | None = None
    perplexity_before: float | None = None
    perplexity_after: float | None = None

    def summary(self) -> str:
        lines = [str(self.report), f"wrote {self.folder}"]
        if self.tokens:
            before = "" if self.perplexity_before is None else f"{self.perplexity_before:.2f} before, "
            lines.append(f"perplexity over {self.tokens} tokens: {before}{self.perplexity_after:.2f} after")
        return "\n".join(lines)


class _Timed(TextStreamer):
    """`times` has when the prompt came, and then each token."""

    def __init__(self, tokenizer: Any, prints: bool) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.prints = prints
        self.times: list[float] = []

    def put(self, value: Any) -> None:
        self.times.append(time.perf_counter())
        super().put(value)

    def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
        if self.prints:
            super().on_finalized_text(text, stream_end)


def tokenizer_of(name: str) -> Any:
    return AutoTokenizer.from_pretrained(name)


def encoded(tokenizer: Any, prompt: str, chat: bool) -> Any:
    if chat and tokenizer.chat_template:
        messages = [{"role": "user", "content": prompt}]
        given = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    else:
        given = tokenizer(prompt, return_tensors="pt")
    if not given["input_ids"].numel():
        raise ArgumentError("the prompt has no tokens")
    return given["input_ids"]


def answer(model: Any, tokenizer: Any, prompt: Any, count: int, temperature: float, stream: bool) -> Answer:
    streamer, prompt, on_gpu = _Timed(tokenizer, stream), prompt.to(model.device), model.device.type == "cuda"
    options: dict[str, Any] = {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
    made = model.generate(
        prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=count, streamer=streamer, **options
    )
    start, *times = streamer.times
    return Answer(
        tokenizer.decode(made[0, -len(times) :], skip_special_tokens=True),
        len(times),
        times[0] - start,
        (len(times) - 2) / (times[-1] - times[1]) if len(times) > 2 else None,
        model.get_memory_footprint(),
        torch.cuda.max_memory_allocated() if on_gpu else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        torch.cuda.get_device_name(model.device) if on_gpu else "the emulator",
    )


@torch.no_grad()
def perplexity(model: Any, tokens: torch.Tensor) -> float:
    """Over consecutive windows that overlap by one token, so that each token but the first is predicted once."""
    window = min(getattr(model.config.get_text_config(), "max_position_embeddings", _WINDOW), _WINDOW)
    loss = 0.0
    for start in range(0, len(tokens) - 1, window):
        piece = tokens[start : start + window + 1].to(model.device)
        logits = model(piece[None, :-1], use_cache=False).logits[0].float()
        loss += float(torch.nn.functional.cross_entropy(logits, piece[1:], reduction="sum"))
    return math.exp(loss / (len(tokens) - 1))


def convert(
    name: str, folder: Path, weights: str | None, group_size: int, activations: str | None, text: str | None, most: int
) -> Conversion:
    """The folder is written before anything is measured. Only the perplexity before needs the float model whole."""
    config, tokenizer = AutoConfig.from_pretrained(name), tokenizer_of(name)
    tokens = None if text is None else tokenizer(text, return_tensors="pt", verbose=False).input_ids[0, :most]
    if tokens is not None and (len(tokens) < 2 or config.is_encoder_decoder):
        raise ArgumentError("perplexity takes a text of at least two tokens, and a model without an encoder")
    is_plain = not getattr(config, "quantization_config", None)
    model = load(name, weights or ("int4" if is_plain else None), group_size, activations)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    done = Conversion(str(folder), model.hf_quantizer.report)
    if tokens is not None:
        done.tokens, done.perplexity_after = len(tokens), perplexity(model, tokens)
        del model
        gc.collect()
        done.perplexity_before = perplexity(load(name), tokens) if is_plain else None
    return done
