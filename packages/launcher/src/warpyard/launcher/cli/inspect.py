"""`warpyard inspect`."""

from __future__ import annotations

import itertools
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from warpyard.core import ArgumentError, Artifact, Config, Variant

from .. import capture
from ..frontends import Request
from ..kernel import Kernel
from . import sources
from .output import Json, print_json, print_table


def _sizes(nodes: Any, config: Config) -> str | None:
    return nodes and " x ".join([str(nodes[0].bind(config)), *_trimmed([str(n.bind(config)) for n in nodes[1:]])])


def _trimmed(axes: list[str]) -> list[str]:
    return _trimmed(axes[:-1]) if axes[-1:] == ["1"] else axes


def _describe(index: int, variant: Variant) -> dict[str, Any]:
    launch, config = variant.launch, variant.config
    shared = launch.shared.bind(config)
    return {
        "index": index,
        "target": variant.target.name,
        "config": dict(config),
        "entry": variant.entry,
        **asdict(variant.resources),
        "dynamic_shared": shared.value if shared.is_constant else str(shared),
        **{name: _sizes(getattr(launch, name), config) for name in ("grid", "block", "cluster")},
        "flags": launch.flags,
        "guards": [str(guard.condition) for guard in variant.guards],
        "notes": variant.notes,
        "cubin": variant.cubin is not None,
    }


def _summary(artifact: Artifact) -> dict[str, Any]:
    return {
        "name": artifact.name,
        "frontend": artifact.frontend,
        "signature": [
            {name: getattr(entry, name) for name in ("name", "kind", "dtype", "rank", "access")}
            for entry in artifact.signature
        ],
        "tuning_key": artifact.tuning_key,
        "problem_size": _sizes(artifact.problem_size, Config()),
        "space": {entry.name: entry.values for entry in artifact.space.parameters()},
        "restrictions": [str(rule) for rule in artifact.space.restrictions],
        "variants": [_describe(index, variant) for index, variant in enumerate(artifact.variants)],
        "records": [{**vars(record), "config": dict(record.config)} for record in artifact.records],
    }


def _print(artifact: Artifact, summary: dict[str, Any]) -> None:
    variants = summary["variants"]
    print(f"{artifact.name}, from {artifact.frontend}", *(f"  {entry}" for entry in artifact.signature), sep="\n")
    print(f"tuning key: {artifact.tuning_key}\nproblem size: {summary['problem_size']}")
    for name, values in summary["space"].items():
        print(f"tunable {name}: {', '.join(map(str, values))}")
    for rule in summary["restrictions"]:
        print(f"restriction: {rule}")
    print()
    columns = {
        "#": lambda v: v["index"],
        "target": lambda v: v["target"],
        "configuration": lambda v: str(Config(v["config"])) or None,
        "registers": lambda v: v["registers"],
        "spills": lambda v: v["spill_stores"],
        "static shared": lambda v: v["static_shared"],
        "dynamic shared": lambda v: v["dynamic_shared"],
        "block": lambda v: v["block"],
        "grid": lambda v: v["grid"],
    }
    print_table(variants, columns)
    for kind in ("guards", "notes"):
        for text in dict.fromkeys(text for variant in variants for text in variant[kind]):
            having = [str(variant["index"]) for variant in variants if text in variant[kind]]
            print(f"{kind[:-1]} ({'all' if len(having) == len(variants) else ', '.join(having)}): {text}")
    for record in artifact.records:
        print(f"tuned on {record.device_name} at {record.problem_size}: {record.config}, {record.time * 1e3:.1f} us")


def _print_capture(summary: dict[str, Any]) -> None:
    print(f"a launch of {summary['name']}, from {summary['frontend']}")
    print(f"tuning key: {summary['tuning_key']}\nproblem size: {' x '.join(map(str, summary['problem_size']))}")
    for name, values in summary["space"].items():
        print(f"tunable {name}: {', '.join(map(str, values))}")
    facts = {"configuration": Config(summary["config"]), "variables": ", ".join(summary["variables"])}
    for name, value in {**facts, **summary["environment"]}.items():
        if value:
            print(f"{name.replace('_', ' ')}: {value}")
    print()
    columns = {
        "argument": lambda entry: entry["type"],
        "value": lambda entry: entry.get("value"),
        "array": lambda entry: entry.get("shape") and f"{entry['dtype']}{entry['shape']}",
        "changed": lambda entry: "yes" if entry.get("changed") else None,
        "file": lambda entry: entry.get("file"),
    }
    print_table(summary["arguments"], columns)


def _intermediate_forms(kernel: Kernel, path: Path, arguments: list[str] | None, number: int) -> list[tuple[str, str]]:
    values, named = sources.described(kernel, path, arguments)
    call = kernel.offline_call(*values, **named)
    config = next(itertools.islice(call.configs(), number, None), None) if number >= 0 else None
    if config is None:
        raise ArgumentError(f"{kernel.name} has no configuration {number}")
    if not (forms := kernel.source.intermediate_forms(call.specialisation, config, call.target)):
        raise ArgumentError(f"--ir shows the passes of tile_dsl, which does not compile {path}; try --source or --ptx")
    return forms


def _print_forms(forms: list[tuple[str, str]]) -> None:
    for before, (step, text) in zip([None, *(text for _, text in forms)], forms, strict=False):
        print(f"== after {step}: no change" if text == before else f"== after {step}\n{text}")


def inspect(
    path: Annotated[
        Path, typer.Argument(metavar="FILE", help="An artifact, a capture, or a source file to build first.")
    ],
    ptx: Annotated[bool, typer.Option("--ptx", help="Print the PTX.")] = False,
    source: Annotated[bool, typer.Option("--source", help="Print the CUDA C++ or Triton that was compiled.")] = False,
    ir: Annotated[bool, typer.Option("--ir", help="Print a tile_dsl script's program after each pass.")] = False,
    variant: Annotated[
        int | None, typer.Option(help="Only this variant; with --ptx, --source or --ir, 0 by default.")
    ] = None,
    kernel: sources.KernelName = None,
    target: sources.TargetName = None,
    arg: sources.Arguments = None,
    as_json: Json = False,
) -> None:
    """Show a kernel's signature, tuning space, variants, registers, spills and guards; or what a capture holds."""
    if ir:
        if path.suffix in (".wyk", ".json"):
            raise ArgumentError(
                "an artifact or a capture holds no intermediate form; give --ir the script that it was built from"
            )
        opened = sources.open_kernel(Request([path], kernel)).using(target=target)
        forms = _intermediate_forms(opened, path, arg, variant or 0)
        print_json([{"after": step, "program": text} for step, text in forms]) if as_json else _print_forms(forms)
        return
    if path.suffix == ".wyk":
        artifact = Artifact.load(path)
    elif path.suffix == ".json":
        stored = capture.load(path)
        if not (ptx or source or variant is not None):
            print_json(stored.summary()) if as_json else _print_capture(stored.summary())
            return
        configs = [stored.config] if variant is None else None
        artifact = (
            stored.kernel()
            .using(target=target or (stored.artifact and stored.artifact.variants[0].target))
            .build(*stored.arguments(), configs=configs)
        )
    else:
        artifact = sources.build(sources.open_kernel(Request([path], kernel)).using(target=target), path, arg)
    if not 0 <= (variant or 0) < len(artifact.variants):
        raise ArgumentError(f"{path} has variants 0 to {len(artifact.variants) - 1}, not {variant}")
    summary, chosen = _summary(artifact), artifact.variants[variant or 0]
    texts = {name: getattr(chosen, name) for name, wanted in {"source": source, "ptx": ptx}.items() if wanted}
    if None in texts.values():
        raise ArgumentError(f"{path} holds no source; --ptx shows its code")
    if variant is not None or texts:
        summary["variants"] = [summary["variants"][variant or 0] | texts]
    if as_json:
        print_json(summary)
    elif texts:
        print(*texts.values(), sep="\n")
    else:
        _print(artifact, summary)
