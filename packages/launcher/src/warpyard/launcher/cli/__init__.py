"""The `warpyard` command."""

from __future__ import annotations

import sys
from importlib import import_module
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


def application() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    for name in COMMANDS:
        app.command(name)(getattr(import_module(f".{name}", __name__), name))
    return app


def main(arguments: list[str] | None = None) -> None:
    try:
        application()(arguments, prog_name="warpyard")
    except WarpyardError as error:
        print("error:", error, *getattr(error, "__notes__", ()), file=sys.stderr)
        sys.exit(1)
