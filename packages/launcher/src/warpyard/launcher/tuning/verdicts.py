"""The judgements that need all candidates: which result most agree on, and who left part of it unwritten."""

from __future__ import annotations

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Sequence

from .trials import Result


def groups_of(trials: Sequence[Result]) -> dict[int, list[Result]]:
    """The candidates that ran, by the result that they gave."""
    groups = defaultdict(list)
    for trial in trials:
        if trial.ok and trial.evidence.get("group") is not None:
            groups[trial.evidence["group"]].append(trial)
    return groups


def leading_groups(trials: Sequence[Result]) -> list[int]:
    """The largest group; of equally large ones, those that leave least unwritten. Several mean a tie."""
    groups = groups_of(trials)
    largest = {group: members for group, members in groups.items() if len(members) == max(map(len, groups.values()))}
    counts = {group: members[0].evidence.get("unwritten", {}) for group, members in largest.items()}
    known = [name for count in list(counts.values())[:1] for name in count if all(name in c for c in counts.values())]
    gaps = {group: sum(count[name] for name in known) for group, count in counts.items()}
    return [group for group in largest if gaps[group] == min(gaps.values())]


def _rejected(trial: Result, message: str) -> Result:
    return dataclasses.replace(trial, status="wrong", time=None, times=(), message=message)


def judged(trials: Sequence[Result], against_reference: bool) -> list[Result]:
    """`trials` with the outvoted and the incomplete marked wrong. A tie goes to the earliest group."""
    verdicts = list(trials)
    winner = next(iter(leading_groups(trials)), None)
    for at, trial in enumerate(verdicts):
        if trial.ok and trial.evidence.get("group") not in (None, winner):
            detail = trial.evidence.get("difference") if trial.evidence.get("differs_from") == winner else None
            verdicts[at] = _rejected(
                trial, "its result is not the one that most agree on" + f": {detail}" * bool(detail)
            )
    counts = defaultdict(list)
    for trial in verdicts:
        for name, count in trial.evidence.get("unwritten", {}).items() if trial.ok else ():
            counts[name].append(count)
    # Only a reference proves that the candidate that writes most is not overrunning its part of the array.
    usual = {name: min(seen if against_reference else statistics.multimode(seen)) for name, seen in counts.items()}
    for at, trial in enumerate(verdicts):
        for name, count in trial.evidence.get("unwritten", {}).items() if trial.ok else ():
            if count > usual[name]:
                verdicts[at] = _rejected(trial, f"it skips {count - usual[name]} elements of {name} that others write")
    return verdicts
