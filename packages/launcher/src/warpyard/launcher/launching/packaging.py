"""Gathers the variants of a call into an artifact."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from warpyard.core import ArgumentError, Artifact, Config, Record, SpaceError, Variant, WarpyardError

from .call import Call
from .selection import all_failed

MAX_CONFIGS = 4096


def _wanted(call: Call, configs: Iterable[Mapping[str, Any]] | None) -> list[Config]:
    if configs is None:
        listed = list(itertools.islice(call.configs(), MAX_CONFIGS + 1))
    else:
        given = list(configs) if isinstance(configs, Iterable) and not isinstance(configs, Mapping) else [configs]
        if not all(isinstance(entry, Mapping) for entry in given):
            raise ArgumentError(f"configs={configs!r} must be a list of mappings from tunables to values")
        pinned = call.options.config or Config()
        listed = [call.space.complete({**pinned, **Config(entry)}, call.device.attributes) for entry in given]
    if len(listed) > MAX_CONFIGS:
        raise SpaceError(
            f"{call.name} has over {MAX_CONFIGS} configurations, an artifact's limit; choose with configs="
        )
    return list(dict.fromkeys(listed))


def _with_options(variant: Variant, call: Call) -> Variant:
    variant = call.options.with_flags(variant)
    given = {name: getattr(call.options, name) for name in ("grid", "block", "cluster", "shared")}
    launch = dataclasses.replace(variant.launch, **{name: size for name, size in given.items() if size is not None})
    return dataclasses.replace(variant, launch=launch)


def _records(call: Call, built: set[Config]) -> list[Record]:
    from .. import wisdom

    return [record for record in wisdom.records_of(call) if record.config in built] if call.space.size > 1 else []


def build_artifact(call: Call, configs: Iterable[Mapping[str, Any]] | None) -> Artifact:
    """A configuration that does not build is left out, unless `configs` names it."""
    wanted = _wanted(call, configs)
    variants: list[Variant] = []
    failures: list[tuple[Config, WarpyardError]] = []
    for specialisation in (call.specialisation, call.general):
        for config, outcome in call.builds.many(specialisation, wanted, call.target):
            if not isinstance(outcome, WarpyardError):
                variants += outcome
            elif specialisation is call.specialisation:
                if configs is not None:
                    raise outcome
                failures.append((config, outcome))
        # A program may rest on a promise, as TMA does on alignment; then its fallback fails, and it has none.
        wanted = list(dict.fromkeys(variant.config for variant in variants))
    if not variants:
        raise all_failed(call.name, failures)
    return Artifact(
        call.name,
        call.source.frontend,
        call.signature,
        tuple(_with_options(variant, call) for variant in dict.fromkeys(variants)),
        call.space,
        call.tuning_key,
        call.specialisation.problem_size,
        tuple(_records(call, set(wanted))),
        call.source.wisdom_rules,
    )
