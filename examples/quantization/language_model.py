"""Quantises a Hugging Face language model, generates text, and reports perplexity beside the unquantised model's.

    python examples/quantization/language_model.py --dtype int4 --text book.txt

Needs torch and transformers. Without a GPU the quantised layers run on the emulator, at seconds a token.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from warpyard.core import WarpyardError
from warpyard.tile_dsl import ops

PASSAGE = """\
The ferry left the harbour a little after six, when the sky was still grey and the shops along the front were closed. \
Most of the passengers went inside to drink tea, but a few stayed on deck to watch the town grow small behind them. \
The crossing takes about two hours in good weather. In winter it can take twice as long, and on some days the boat \
does not sail at all, so the people who live on the island keep enough food in the house to last a week. There is one \
road, one school and one doctor, who also looks after the sheep when the vet cannot come. Visitors often ask why \
anyone would choose to live so far from everything. The usual answer is that it does not feel far to the people who \
are already there, and that the mainland, with its traffic and its noise, is the place that seems a long way off.\
"""


def perplexity(model: Any, tokens: torch.Tensor, window: int) -> float:
    """Over consecutive windows that overlap by one token, so that each token but the first is predicted once."""
    loss = 0.0
    for start in range(0, len(tokens) - 1, window):
        piece = tokens[start : start + window + 1]
        logits = model(piece[None, :-1]).logits[0].float()
        loss += float(torch.nn.functional.cross_entropy(logits, piece[1:], reduction="sum"))
    return math.exp(loss / (len(tokens) - 1))


def continuation(model: Any, tokenizer: Any, prompt: str, count: int) -> str:
    given = tokenizer(prompt, return_tensors="pt").to(model.device)
    tokens = model.generate(**given, max_new_tokens=count, do_sample=False, pad_token_id=tokenizer.eos_token_id)
    return tokenizer.decode(tokens[0], skip_special_tokens=True)


@torch.no_grad()
def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder")
    parser.add_argument("--dtype", default="int4")
    parser.add_argument("--group-size", type=int, default=128, help="-1 gives one scale per channel")
    parser.add_argument("--text", type=Path, help="a UTF-8 file to measure perplexity on, in place of a short passage")
    parser.add_argument("--prompt", default="The island is")
    parser.add_argument("--tokens", type=int, default=16, help="how many to generate")
    options = parser.parse_args(argv)
    try:
        text = options.text.read_text("utf-8-sig") if options.text else PASSAGE
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {options.text} as UTF-8 text: {error}")

    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer(text, return_tensors="pt", verbose=False).input_ids[0].to(device)
    if len(tokens) < 2 or not options.prompt or options.tokens < 1:
        parser.error("it takes a text of at least two tokens, a prompt, and at least one token to generate")
    model: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float16)
    model.to(device).eval()
    window = min(model.config.max_position_embeddings, 1024)

    def evaluate(label: str) -> None:
        print(f"{label}: perplexity {perplexity(model, tokens, window):.2f} over {len(tokens)} tokens")
        print(f"{label}: {continuation(model, tokenizer, options.prompt, options.tokens)!r}", flush=True)

    evaluate("float16")
    try:
        print(ops.quantize_model(model, options.dtype, options.group_size))
    except WarpyardError as error:
        parser.error(str(error))
    evaluate(options.dtype)


if __name__ == "__main__":
    main()
