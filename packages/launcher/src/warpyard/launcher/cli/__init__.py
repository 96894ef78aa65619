"""The `warpyard` command."""

from __future__ import annotations

import sys
from importlib import import_module, metadata
from typing import Annotated

import typer

from warpyard.core import WarpyardError, __version__

COMMANDS = ("demo", "compile", "inspect", "tune", "replay", "compare", "export", "doctor")
"""Each is the function of that name in the module of that name."""


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Build, inspect, tune, replay and compare GPU kernels."""


def application(with_others: bool = True) -> typer.Typer:
    """Other packages add commands through the entry points `warpyard.commands`."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    for name in COMMANDS:
        app.command(name)(getattr(import_module(f".{name}", __name__), name))
    for entry in metadata.entry_points(group="warpyard.commands") if with_others else ():
        app.command(entry.name)(entry.load())
    return app


def main(arguments: list[str] | None = None) -> None:
    words = sys.argv[1:] if arguments is None else arguments
    try:
        application(with_others=not words or words[0] not in COMMANDS)(arguments, prog_name="warpyard")
    except WarpyardError as error:
        print("error:", error, *getattr(error, "__notes__", ()), file=sys.stderr)
        sys.exit(1)
