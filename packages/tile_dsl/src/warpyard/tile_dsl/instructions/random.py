"""Counter-based random numbers: Philox-4x32 (Salmon et al., 2011) on each element of a tile of offsets."""

from __future__ import annotations

import math
from typing import Any

from ..codegen import Emitter
from ..dtypes import float32, int32, uint32, uint64
from ..program import Instruction, Layouts, RegisterTensor, Scalar, ScriptError, add, checks, instruction, scalar
from ..program.registry import lookup

_PHILOX = """\
template <int rounds>
static __device__ __forceinline__ uint4 philox(u64 seed, u32 offset) {
  uint4 counter = {offset, 0, 0, 0};
  u32 low = (u32)seed, high = (u32)(seed >> 32);
#pragma unroll
  for (int round = 0; round < rounds; ++round, low += 0x9e3779b9u, high += 0xbb67ae85u) {
    const u64 a = (u64)counter.x * 0xd2511f53u, b = (u64)counter.z * 0xcd9e8d57u;
    counter = {(u32)(b >> 32) ^ counter.y ^ low, (u32)b, (u32)(a >> 32) ^ counter.w ^ high, (u32)a};
  }
  return counter;
}"""
_BELOW_ONE = 4.6566127342e-10
"""The largest float32 whose product with 2^31 is less than 1."""


class Philox(Instruction):
    priority = 30

    def __init__(self, seed: Scalar, offset: RegisterTensor, rounds: int) -> None:
        super().__init__([offset], [RegisterTensor(uint32, offset.shape) for _ in range(4)])
        self.key, self.rounds = seed, rounds

    def follow(self) -> Layouts:
        known = next((tile.layout for tile in self.tiles if tile.layout is not None), None)
        return known and [known] * len(self.tiles)

    def emit(self, out: Emitter) -> None:
        offsets, function = out.registers(self.inputs[0]), f"{out.need('philox', _PHILOX)}<{self.rounds}>"
        key = out.expr(self.key)
        drawn = [out.temp("uint4", f"{function}({key}, {offsets.get(slot)})", "draw") for slot in range(offsets.count)]
        for tile, word in zip(self.outputs, "xyzw", strict=True):
            out.registers(tile).set([f"{name}.{word}" for name in drawn])


@instruction
def randint4x(seed: Any, offset: Any, n_rounds: int = 10) -> tuple[RegisterTensor, ...]:
    """Four uint32 tiles: the words of the counter (offset, 0, 0, 0) under the two halves of `seed`."""
    rounds = checks.integer(n_rounds, "n_rounds")
    if not 1 <= rounds <= 16:
        raise ScriptError(f"n_rounds must be from 1 to 16, not {rounds}")
    if not checks.tile(offset, "offset").dtype.is_integer() or not scalar.is_integral(scalar.wrap(seed).dtype):
        raise ScriptError("the seed must be an integer, and the offset a tile of integers")
    return tuple(add(Philox(scalar.cast(seed, uint64), offset.to(uint32), rounds)).outputs)


@instruction
def randint(seed: Any, offset: Any, n_rounds: int = 10) -> RegisterTensor:
    """A random uint32 for each element of `offset`: the first word of `randint4x`."""
    return randint4x(seed, offset, n_rounds)[0]


def _uniform(word: RegisterTensor) -> RegisterTensor:
    signed = word.to(int32)
    return (signed ^ (signed >> 31)).to(float32) * _BELOW_ONE


@instruction
def rand(seed: Any, offset: Any, n_rounds: int = 10) -> RegisterTensor:
    """float32, uniform on [0, 1)."""
    return _uniform(randint(seed, offset, n_rounds))


@instruction
def randn(seed: Any, offset: Any, n_rounds: int = 10) -> RegisterTensor:
    """float32, standard normal, by the Box-Muller transform."""
    u, v = map(_uniform, randint4x(seed, offset, n_rounds)[:2])
    return lookup("sqrt")(lookup("log")(lookup("_binary")("max", u, 1e-7)) * -2.0) * lookup("cos")(v * math.tau)
