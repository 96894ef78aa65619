"""Small tiles that no copy engine can take, such as scales, are loaded into registers one turn ahead."""

from __future__ import annotations

from typing import Any

from ...instructions.elementwise import assign, register_tensor
from ...program import Program, add
from ...program.rewriting import surround, writing
from .ahead import Scout
from .loads import Load
from .loops import Pipeline


def prefetch(program: Program, pipeline: Pipeline) -> None:
    loop = pipeline.loop
    if not pipeline.prefetched:
        return

    def start(load: Load, clone: Any) -> None:
        clone.outputs[0] = coming[load]
        add(clone)

    with writing(program, loop) as before:
        scout = Scout(program, loop, pipeline.prefetched)
        coming = {load: register_tensor(load.tile.dtype, load.tile.shape, 0) for load in pipeline.prefetched}
        scout.step(start)
    with writing(program, loop) as opening:
        arrived = {load: register_tensor(tile.dtype, tile.shape) for load, tile in coming.items()}
        for load, tile in arrived.items():
            assign(tile, coming[load])
        scout.step(start, may_repeat=True)
    for load, tile in arrived.items():
        with writing(program, load.instruction) as instead:
            assign(load.tile, tile)
        at = loop.body.index(load.instruction)
        loop.body[at : at + 1] = instead
    loop.body[:0] = opening
    surround(program, loop, before, [])
