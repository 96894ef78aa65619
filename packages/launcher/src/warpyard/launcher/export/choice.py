"""Which of an artifact's variants a C program needs. It cannot tune, so most configurations would be dead weight."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from pathlib import Path

from warpyard.core import Artifact, Config, Record, StorageError, Variant, files
from warpyard.launcher.wisdom import default_wisdom_settings
from warpyard.launcher.wisdom.directories import find
from warpyard.launcher.wisdom.selection import valid_records


def with_wisdom(artifact: Artifact, directories: Iterable[files.PathLike] | None = None) -> Artifact:
    """`artifact` with the records of its wisdom file, which replace its own for the same device and problem size."""
    searched = default_wisdom_settings().wisdom_dirs if directories is None else list(map(Path, directories))
    if directories is not None and (missing := [path for path in searched if not path.is_dir()]):
        raise StorageError(f"there is no wisdom directory {missing[0]}")
    wisdom = find(searched, artifact.tuning_key, artifact.space.names)
    built = {variant.config for variant in artifact.variants}
    valid = valid_records(wisdom.records if wisdom else (), artifact.space, artifact.variants[0].target.attributes)
    newer = [record for record in valid if record.config in built]
    covered = {(record.device_name, record.problem_size) for record in newer}
    older = [record for record in artifact.records if (record.device_name, record.problem_size) not in covered]
    return dataclasses.replace(artifact, records=(*newer, *older))


def deciding_records(artifact: Artifact) -> list[Record]:
    """The records that can be chosen, fastest first: those that no faster one for the same case makes needless."""
    kept: dict[tuple[str, tuple[int, ...]], list[Record]] = {}
    for record in sorted(artifact.records, key=lambda record: record.time):
        faster = kept.setdefault((record.device_name, tuple(record.problem_size)), [])
        rivals = [variant for variant in artifact.variants if any(variant.config == other.config for other in faster)]
        if any(variant.config == record.config and not _covered(variant, rivals) for variant in artifact.variants):
            faster.append(record)
    return sorted((record for records in kept.values() for record in records), key=lambda record: record.time)


def needed_variants(artifact: Artifact, records: list[Record]) -> list[Variant]:
    """Those of the default and the recorded configurations, and any other that admits a call which they refuse."""
    default = artifact.space.default_config()
    preferred: list[Config] = [default] if any(variant.config == default for variant in artifact.variants) else []
    preferred = list(
        dict.fromkeys((preferred or [artifact.variants[0].config]) + [record.config for record in records])
    )
    # For one configuration the newest architecture comes first, since older ones run there too.
    variants = sorted(artifact.variants, key=lambda variant: variant.target, reverse=True)
    kept = [variant for config in preferred for variant in variants if variant.config == config]
    for variant in sorted(variants, key=lambda variant: len(variant.guards)):
        if _fits(variant) and not _covered(variant, kept):
            kept.append(variant)
    return kept


def _covered(variant: Variant, others: list[Variant]) -> bool:
    promises = {guard.condition.bind(variant.config) for guard in variant.guards}
    return any(
        other.target == variant.target
        and _fits(other)
        and all(guard.condition.bind(other.config) in promises for guard in other.guards)
        for other in others
    )


def _fits(variant: Variant) -> bool:
    """False if it is known to need more shared memory than its target has, so that it can stand in for no other."""
    dynamic, limit = variant.launch.shared, variant.target.attributes["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]
    return not dynamic.is_constant or dynamic.value + variant.resources.static_shared <= limit
