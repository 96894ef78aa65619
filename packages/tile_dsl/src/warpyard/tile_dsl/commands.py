"""`warpyard generate` and `warpyard quantize`. The launcher finds them through entry points."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from warpyard.core import ArgumentError, StorageError, UnsupportedError, WarpyardError

Model = Annotated[str, typer.Argument(help="A name on the Hugging Face hub, or a folder.")]
GroupSize = Annotated[int, typer.Option(help="How many weights share a scale; -1 means a whole row.")]
Activations = Annotated[str | None, typer.Option(help="float8_e4m3 or int8, in place of 16 bits.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


@contextmanager
def _models() -> Iterator[Any]:
    """The package, with the errors of transformers for a bad name or file turned into ours."""
    try:
        from .models import text
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"this command needs {error.name}; install Warpyard with the extra [models]") from None
    try:
        yield text
    except WarpyardError:
        raise
    except (OSError, ValueError, text.SafetensorError) as error:
        raise StorageError(str(error)) from None


def generate(
    model: Model,
    prompt: Annotated[str, typer.Argument(help="A model with a chat template gets it as the user's message.")],
    weights: Annotated[str | None, typer.Option(help="Quantise plain weights to this type, such as int4.")] = None,
    group_size: GroupSize = 128,
    activations: Activations = None,
    max_new_tokens: Annotated[int, typer.Option(min=1)] = 256,
    temperature: Annotated[float, typer.Option(min=0, help="0 takes the likeliest token each time.")] = 0.0,
    chat: Annotated[bool, typer.Option(help="Use the model's chat template, if it has one.")] = True,
    as_json: Json = False,
) -> None:
    """Stream a language model's answer, and print its speed and memory."""
    with _models() as text:
        tokenizer = text.tokenizer_of(model)
        given = text.encoded(tokenizer, prompt, chat)
        loaded = text.load(model, weights, group_size, activations)
        answer = text.answer(loaded, tokenizer, given, max_new_tokens, temperature, stream=not as_json)
    if as_json:
        print(json.dumps(asdict(answer), indent=2))
    else:
        typer.echo(answer.summary(), err=True)


def quantize(
    model: Model,
    folder: Annotated[Path, typer.Argument(help="Where to write the quantised model. It must be new or empty.")],
    weights: Annotated[str | None, typer.Option(help="The type of the weights.  [default: int4]")] = None,
    group_size: GroupSize = 128,
    activations: Activations = None,
    text: Annotated[Path | None, typer.Option(help="A UTF-8 file on which to measure perplexity.")] = None,
    max_tokens: Annotated[int, typer.Option(min=2, help="How much of that file to use.")] = 32768,
    as_json: Json = False,
) -> None:
    """Quantise a language model, or convert a quantised one, and save it."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ArgumentError(f"{folder} exists and is not an empty folder; name a new one")
    try:
        passage = None if text is None else text.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise StorageError(f"cannot read {text} as UTF-8 text: {error}") from None
    with _models() as tools:
        done = tools.convert(model, folder, weights, group_size, activations, passage, max_tokens)
    print(json.dumps(asdict(done), indent=2) if as_json else done.summary())
