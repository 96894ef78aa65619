"""Every name that a release made public is still there, and takes the calls that it took.

`released/VERSION/public-names.txt` has one name a line, as `HOME:PATH(PARAMETERS)`. The home is a module, `self` for
the tile language's instructions, `entry-point`, or `command` for the command's flags.
A default that is not a literal is written `...`.
"""

import importlib
import inspect
import re
from enum import EnumType
from importlib import metadata
from inspect import Parameter
from pathlib import Path

import pytest
import typer

from warpyard.launcher.cli import application
from warpyard.tile_dsl.program.registry import entries

LINES = [
    re.fullmatch(r"([^:]+):([^(]+)(.*)", line).groups()
    for path in sorted(Path(__file__).parent.glob("released/*/public-names.txt"))
    for line in path.read_text().splitlines()
]
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def find(home, path):
    if home == "entry-point":
        group, _, name = path.rpartition(".")
        return metadata.entry_points(group=group)[name].load()
    first, *rest = path.split(".")
    if home == "command":
        options = typer.main.get_command(application()).commands[first].params
        return {flag: option for option in options for flag in option.opts + option.secondary_opts}[rest[0]]
    found = entries()[first] if home == "self" else getattr(importlib.import_module(home), first)
    for name in rest:  # A property of an instruction group can be read only inside a kernel.
        held = inspect.getattr_static(found, name, None)
        found = held if isinstance(held, property) else getattr(found, name)
    return found


def breaks(before, now):
    """The ways in which a call that fitted `before` would fail, or mean something else, under `now`."""
    old, new = list(before.parameters.values()), list(now.parameters.values())
    kinds = {each.kind for each in new}
    kept = []
    for at, was in enumerate(old):
        if was.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            if was.kind not in kinds:
                yield f"{was} is gone"
            continue
        found = new[at] if was.kind in POSITIONAL and at < len(new) else now.parameters.get(was.name)
        if found is None or (was.kind in POSITIONAL and found.kind not in POSITIONAL):
            yield f"{was.name} has moved or is gone"
        elif was.kind in NAMED and (found.name != was.name or found.kind not in NAMED):
            yield f"{was.name} cannot be given by name"
        elif was.default is not was.empty and (found.default is was.empty or was.default not in (..., found.default)):
            yield f"the default of {was.name} has changed"
        kept.append(found)
    for each in new:
        if each not in kept and each.default is each.empty and each.kind in (*POSITIONAL, *NAMED):
            yield f"{each.name} is new and has no default"


def signature(parameters):
    return inspect.signature(eval(f"lambda {parameters[1:-1]}: None"))


@pytest.mark.parametrize("home", sorted({line[0] for line in LINES}))
def test_released_names_still_work(home):
    problems = []
    for _, path, parameters in (line for line in LINES if line[0] == home):
        try:
            found = find(home, path)
        except (AttributeError, KeyError):
            problems.append(f"{path} is gone")
            continue
        if parameters and not isinstance(found, EnumType):  # That signature is Python's, and changed in 3.12.
            problems += [f"{path}: {why}" for why in breaks(signature(parameters), inspect.signature(found))]
    assert problems == []


@pytest.mark.parametrize(
    "now",
    ["(b, a=1, *, c=2)", "(a, *, b=1, c=2)", "(a, b=2, *, c=2)", "(a, b=1)", "(a, b=1, *, c=2, d)", "(a, /, b=1)"],
)
def test_a_break_is_noticed(now):
    before = signature("(a, b=1, *, c=2)")
    assert list(breaks(before, signature(now)))
    assert not list(breaks(before, signature("(a=0, b=1, c=2, d=3)")))
