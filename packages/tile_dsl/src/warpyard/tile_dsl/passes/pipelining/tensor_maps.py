"""Whether TMA can move a tile, on what the guards of this variant already promise."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

from ...codegen.global_access import GlobalWindow
from ...instructions.tma import TensorCopy
from ...program import Program, ScriptError, SharedTensor
from ...program.rewriting import writing
from ...program.statements import Statement
from .loops import Obstacle


def check_window(program: Program, window: GlobalWindow) -> None:
    facts, view, nbits = program.facts, window.view, window.nbits
    name = view.root.name or "the array"
    if window.axis is None:
        raise Obstacle(f"no axis of the tile is known to be contiguous in {name}")
    strides: Sequence[Any] = view.root.strides
    along, starts = view.dims[window.dims[window.axis]], view.root_indices(window.starts)
    steps = [facts.divisor(starts[along]), *(facts.divisor(each) for at, each in enumerate(strides) if at != along)]
    if facts.divisor(view.pointer) % 16 or math.gcd(*steps) * nbits % 128:
        raise Obstacle(f"{name}, its rows and the tile are not all known to start at multiples of 16 bytes")
    if any(facts.of(each).low < 0 for each in strides):
        raise Obstacle(f"a stride of {name} may be negative")
    if any(not -(2**31) <= facts.of(each).low <= facts.of(each).high < 2**31 for each in (*starts, *view.root.shape)):
        raise Obstacle(f"an index into {name} may need more than 32 bits")


def check_copy(program: Program, like: Statement, make: Callable[[], TensorCopy]) -> None:
    """Tries the copy that `make` gives, on a shared tensor and a launch that are then thrown away."""
    trial = copy.copy(program)
    trial.guards, trial.parameters = [], {}
    try:
        with writing(program, like):
            made = make()
        shared: SharedTensor = made.shared
        for layout in made.shared_candidates(shared):
            shared.root.root_layout = layout
            if math.isfinite(made.shared_cost(shared)):
                break
        else:
            raise Obstacle(f"it has no boxes for a tile of {list(shared.shape)}")
        made.request(trial)
    except ScriptError as error:
        raise Obstacle(error.reason) from None
    if trial.guards:
        raise Obstacle(trial.guards[0].message)
