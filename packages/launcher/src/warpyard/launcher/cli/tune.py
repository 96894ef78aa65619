"""`warpyard tune`."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from warpyard.core import ArgumentError, StorageError, TuningError, WarpyardError

from .output import Json, number, print_json, print_table, say

if TYPE_CHECKING:
    from ..tuning import Results

_SHOWN = 5
_DATA_FILES = (".bin", ".bin.gz", ".wyk", ".wisdom", ".wisdom.backup")


class Conflict(StrEnum):
    ignore = "ignore"
    overwrite = "overwrite"
    combine = "combine"


def _show(results: Results) -> None:
    if results.skipped:
        print(f"{results.wisdom} already has {results.device_name} at this size; --force tunes it again")
        return
    print(results.summary())
    columns = {
        "status": lambda trial: trial.status,
        "ms": lambda trial: number(trial.time, ".4g"),
        "configuration": lambda trial: trial.config,
        "reason": lambda trial: trial.message.partition("\n")[0] or None,
    }
    print_table([*results[:_SHOWN], *results.failures[:_SHOWN]], columns)
    hidden = {"passed": len(results) - _SHOWN, "failed": len(results.failures) - _SHOWN}
    if counts := [f"{count} more that {kind}" for kind, count in hidden.items() if count > 0]:
        print(f"Not shown: {' and '.join(counts)}. --json lists every configuration.")
    if results.wisdom:
        print(f"wrote {results.wisdom}")
    elif results and results.best.time is None:
        print("The emulator measures no time, so no wisdom was written.")


def _file_for(path: Path | None, capture: Path, several: bool) -> Path | None:
    return path.with_name(f"{capture.stem}.{path.name}") if path and several else path


def _replay(path: Path, options: dict[str, Any], saved: dict[str, Path | None], as_json: bool) -> None:
    from .. import tuning

    if any(target and target.exists() and path.exists() and target.samefile(path) for target in saved.values()):
        raise ArgumentError(f"{path} is being replayed, and is only read; write the results to another file")
    results = tuning.replay(path, **options)
    for kind, target in saved.items():
        if target is not None:
            getattr(results, f"save_{kind}")(target)
    if not results:
        raise TuningError(f"all {len(results.trials)} configurations that were tried had failed; raise --budget")
    if as_json:
        print_json({"config": dict(results.best.config), "time": results.best.time, "evaluations": len(results.trials)})
    else:
        print(f"{results.best.time:.4g} ms after {len(results.trials)} evaluations: {results.best.config}")


def tune(
    captures: Annotated[list[Path] | None, typer.Argument(metavar="CAPTURE...", help="Captured launches.")] = None,
    strategy: Annotated[
        str, typer.Option("--strategy", "-s", help="auto, bayes, exhaustive, random, block, or one of Kernel Tuner's.")
    ] = "auto",
    time: Annotated[str, typer.Option("--time", "-t", help="For each capture: seconds, mm:ss or hh:mm:ss.")] = "15:00",
    budget: Annotated[int | None, typer.Option(help="The most configurations to try.")] = None,
    seed: Annotated[int, typer.Option(help="Of the search.")] = 0,
    conflict: Annotated[
        Conflict, typer.Option("--conflict", "-c", help="If there is wisdom for this device and size.")
    ] = Conflict.ignore,
    force: Annotated[bool, typer.Option("--force", "-f", help="Short for --conflict overwrite.")] = False,
    combine: Annotated[bool, typer.Option("--combine", "-a", help="Short for --conflict combine.")] = False,
    output: Annotated[Path, typer.Option("--output", "-o", help="The wisdom directory.")] = Path("."),
    data_dir: Annotated[Path | None, typer.Option("--data-dir", "-d", help="Where the data files are.")] = None,
    iterations: Annotated[int, typer.Option("--iterations", "-i", help="Timed runs of each configuration.")] = 5,
    no_verify: Annotated[bool, typer.Option("--no-verify", help="Do not compare with the captured outputs.")] = False,
    atol: Annotated[float | None, typer.Option("--atol", "--tolerance", help="Absolute tolerance.")] = None,
    rtol: Annotated[float | None, typer.Option(help="Relative tolerance.")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds after which a candidate counts as hung.")] = None,
    cache: Annotated[Path | None, typer.Option(help="A Kernel Tuner cache file to record in and resume from.")] = None,
    t4: Annotated[Path | None, typer.Option(help="Write every result to this T4 file.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write a report: .html, .png, .svg or .pdf.")] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Compile and measure on a Ray cluster.")] = None,
    replay: Annotated[Path | None, typer.Option(metavar="CACHE", help="Search a recorded space instead.")] = None,
    as_json: Json = False,
) -> None:
    """Tune captured launches and write wisdom, or search a recorded space."""
    from ..tuning import Budget, NoRightCandidate, load_tuning_problem
    from ..tuning.budget import parse_seconds
    from ..tuning.options import TuneOptions, check_destination

    if bool(captures) == (replay is not None):
        raise ArgumentError("name capture files, or --replay CACHE, but not both")
    if force and combine:
        raise ArgumentError("--force replaces the old records and --combine keeps them; choose one")
    conflict = Conflict.overwrite if force else Conflict.combine if combine else conflict
    limits = Budget(budget, parse_seconds(time))
    search = {"strategy": strategy, "seed": seed, "budget": limits if replay is None else budget}
    checks = {"verify": not no_verify, "atol": atol, "rtol": rtol, "iterations": iterations, "timeout": timeout}
    TuneOptions.read("tune", {**search, **checks, "report": report})
    for path in filter(None, (cache, t4)):
        check_destination(path)
    if replay is not None:
        return _replay(replay, search, {"cache": cache, "t4": t4, "report": report}, as_json)
    if not output.is_dir():
        raise StorageError(f"there is no directory {output} for the wisdom; make it first")
    paths = [path for path in captures or () if not path.is_dir() and not path.name.endswith(_DATA_FILES)]
    if not paths:
        raise ArgumentError("none of these is a capture; name the .json files")
    keeping = {"wisdom": output, "combine": conflict == Conflict.combine, "if_missing": conflict == Conflict.ignore}
    summaries: list[dict[str, Any]] = []
    for path in paths:
        files = {"cache": _file_for(cache, path, len(paths) > 1), "report": _file_for(report, path, len(paths) > 1)}
        try:
            problem = load_tuning_problem(path, data_dir)
            found = problem.search(**search, **checks, **keeping, **files, ray=ray, progress=True)
            if (t4_file := _file_for(t4, path, len(paths) > 1)) and not found.skipped:
                found.save_each("t4", t4_file)
        except WarpyardError as error:
            say(f"error: {path}: {error}")
            tried = error.results.to_json() if isinstance(error, NoRightCandidate) and error.results is not None else {}
            summaries.append({"capture": str(path), **tried, "error": str(error)})
            continue
        for results in found.by_device.values():
            summaries.append({"capture": str(path), **results.to_json()})
            if not as_json:
                _show(results)
    if as_json:
        print_json(summaries)
    if any("error" in summary for summary in summaries):
        raise typer.Exit(1)
