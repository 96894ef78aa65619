"""The decoder as a list of operators. Building it reads a model's structure; `recognition` has checked that."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...ops.attn.attention import attention
from ...ops.attn.rotary import rotate_and_append
from ...ops.calls import rehearsal
from ...ops.layers.experts import WEIGHTS, QuantExperts, gating_of
from ...ops.products.experts import moe
from ...ops.rows.rows import rms_norm
from .choosing import choose
from .families import Family
from .joining import Product, linear
from .recognition import mlp_gating

Angles = tuple[Tensor, Tensor]


class Memory(NamedTuple):
    """What the decoder knows of a batch of sequences."""

    keys: Tensor
    """(layers, batch, key heads, capacity, size), as are the values."""
    values: Tensor
    ranges: Tensor
    """(batch, 2): each sequence's first token, and one past its last, the new ones included."""
    angles: dict[str | None, Angles]
    """For each type of layer, the cosines and sines of all positions up to the capacity."""


class Norm:
    def __init__(self, module: Any, family: Family) -> None:
        self.weight, self.offset = module.weight.detach(), family.norm_offset
        self.eps = module.eps if hasattr(module, "eps") else module.variance_epsilon

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Any:
        return rms_norm(x, self.weight, self.eps, residual=residual, weight_offset=self.offset)


class Attention:
    def __init__(self, module: Any, family: Family, layer_type: str | None) -> None:
        self.qkv, self.output = Product([module.q_proj, module.k_proj, module.v_proj]), Product([module.o_proj])
        self.size, self.layer_type = module.head_dim, layer_type
        self.heads = [each.out_features // self.size for each in (module.q_proj, module.k_proj, module.v_proj)]
        self.norms: dict[str, Any] = {}
        if hasattr(module, "q_norm"):
            q, k = Norm(module.q_norm, family), Norm(module.k_norm, family)
            self.norms = {"q_norm": q.weight, "k_norm": k.weight, "eps": q.eps, "weight_offset": q.offset}
        self.window = family.windows and (module.config if family.windows == "config" else module).sliding_window
        self.options = {
            "scale": module.scaling,
            "window": self.window,
            "softcap": module.attn_logit_softcapping if family.caps_scores else None,
            "sinks": module.sinks.detach() if hasattr(module, "sinks") else None,
        }

    def __call__(self, x: Tensor, positions: Tensor, memory: Memory, index: int) -> Tensor:
        batch, tokens, _ = x.shape
        q, k, v = self.qkv(x).view(batch, tokens, -1, self.size).transpose(1, 2).split(self.heads, 1)
        cache, (cos, sin) = (memory.keys[index], memory.values[index]), memory.angles[self.layer_type]
        q = rotate_and_append(q, k, v, cos, sin, *cache, memory.ranges[:, 1], positions=positions, **self.norms)
        mixed = x.new_empty(batch, tokens, self.heads[0], self.size)
        attention(q, *cache, causal=True, key_range=memory.ranges, out=mixed.transpose(1, 2), **self.options)
        return self.output(mixed.flatten(2))


class Dense:
    def __init__(self, module: Any) -> None:
        self.gate_up = Product([module.gate_proj, module.up_proj], mlp_gating(module))
        self.down = Product([module.down_proj])

    def __call__(self, x: Tensor) -> Tensor:
        return self.down(self.gate_up(x))


class Sparse:
    def __init__(self, module: Any) -> None:
        router, experts = module.router if hasattr(module, "router") else module.gate, module.experts
        self.router = [each.detach() for each in router.parameters()]
        self.top_k, self.among_chosen = router.top_k, bool(getattr(router, "norm_topk_prob", True))
        if isinstance(experts, QuantExperts):
            self.weights, gating = [getattr(experts, name).packed for name in WEIGHTS], experts.gating
        else:
            self.weights, gating = [_by_rows(experts, getattr(experts, name)) for name in WEIGHTS], gating_of(experts)
        biases = {
            name.replace("_proj", ""): each.detach() for name, each in experts.named_parameters() if "bias" in name
        }
        self.options = gating._asdict() | biases

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, 1)
        experts, shares = choose(linear(x, *self.router).flatten(0, 1), self.top_k, self.among_chosen)
        return moe(rows, self.weights[0], self.weights[1], experts, shares, **self.options).view_as(x)


def _by_rows(experts: Any, weight: Tensor) -> Tensor:
    """A weight of the shape E x K x N keeps that shape, but from now on lies in memory as E x N x K."""
    if not experts.is_transposed:
        return weight.detach()
    weight.data = weight.data.mT.contiguous().mT
    return weight.detach().mT


class Block:
    """Each residual is added by the norm that follows it, so a block takes and gives the two terms of a sum."""

    def __init__(self, name: str, layer: Any, family: Family, layer_type: str | None) -> None:
        norms = {name: Norm(each, family) for name, each in layer.named_children() if name.endswith("layernorm")}
        self.name, self.first, self.attention = (
            name,
            norms["input_layernorm"],
            Attention(layer.self_attn, family, layer_type),
        )
        self.mlp = Sparse(layer.mlp) if hasattr(layer.mlp, "experts") else Dense(layer.mlp)
        self.second = norms.get("pre_feedforward_layernorm", norms["post_attention_layernorm"])
        self.after_mlp = norms.get("post_feedforward_layernorm")
        self.after_attention = self.after_mlp and norms["post_attention_layernorm"]

    def __call__(self, x: Tensor, residual: Tensor, *place: Any) -> tuple[Tensor, Tensor]:
        x, residual = self.first(x, residual)
        x = self.attention(x, *place)
        x, residual = self.second(self.after_attention(x) if self.after_attention else x, residual)
        x = self.mlp(x)
        return self.after_mlp(x) if self.after_mlp else x, residual


class Decoder:
    """From tokens to logits. It holds on to the model's tensors, so a graph of it is safe whatever becomes of them."""

    def __init__(self, model: Any, family: Family) -> None:
        body = model.get_decoder()
        names = {id(module): name for name, module in model.named_modules()}
        types = body.config.layer_types if family.rotary_by_layer_type else [None] * len(body.layers)
        self.blocks = [
            Block(names[id(each)], each, family, kind) for each, kind in zip(body.layers, types, strict=True)
        ]
        self.embedding, self.rotary = body.embed_tokens, body.rotary_emb
        self.norm, self.head = Norm(body.norm, family), Product([model.lm_head])
        self.cap = body.config.final_logit_softcapping if family.caps_logits else None
        self.tensors = [each.detach() for each in (*self.embedding.parameters(), *self.embedding.buffers())]
        self.has_experts = any(isinstance(block.mlp, Sparse) for block in self.blocks)
        self.dtype, self.device = self.tensors[0].dtype, self.tensors[0].device
        self._rehearsed: set[bool] = set()

    @property
    def apart(self) -> dict[str, str]:
        """The layers that could not be joined."""
        products = {f"{block.name}.self_attn.[qkv]_proj": block.attention.qkv for block in self.blocks}
        products |= {f"{b.name}.mlp.(gate|up)_proj": b.mlp.gate_up for b in self.blocks if isinstance(b.mlp, Dense)}
        return {name: product.apart for name, product in products.items() if product.apart}

    def memory(self, ranges: Tensor, capacity: int) -> Memory:
        first = self.blocks[0].attention
        shape = (2, len(self.blocks), len(ranges), first.heads[1], capacity, first.size)
        keys, values = torch.zeros(shape, dtype=self.dtype, device=self.device)
        positions, angles = torch.arange(capacity, device=self.device)[None], {}
        for kind in {block.attention.layer_type for block in self.blocks}:
            cos, sin = self.rotary(keys, positions, *[kind] * (kind is not None))
            angles[kind] = cos[0, :, : first.size // 2].contiguous(), sin[0, :, : first.size // 2].contiguous()
        return Memory(keys, values, ranges, angles)

    def __call__(self, tokens: Tensor, positions: Tensor, memory: Memory, keep: int) -> Tensor:
        """The logits of the last `keep` tokens; 0 means all."""
        if (is_step := tokens.shape[1] == 1) not in self._rehearsed:
            self._rehearsed.add(is_step)
            with rehearsal():
                self._logits(tokens, positions, memory, 1)
        return self._logits(tokens, positions, memory, keep)

    def _logits(self, tokens: Tensor, positions: Tensor, memory: Memory, keep: int) -> Tensor:
        x = self.embedding.forward(tokens)
        residual = torch.zeros_like(x)
        for index, block in enumerate(self.blocks):
            x, residual = block(x, residual, positions, memory, index)
        logits = self.head(self.norm(x, residual)[0][:, -keep:])
        return logits if self.cap is None else torch.tanh(logits / self.cap) * self.cap
