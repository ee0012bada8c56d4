"""The commands that ask something of a trained model."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import tercet
from tercet.allocator import keep_memory

if TYPE_CHECKING:
    from tercet.inference.model import Model

_LINES_AT_A_TIME = 1000


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    parser.add_argument("--trust-code", action="store_true", help="import the classes that the model names")


def load_model(arguments: argparse.Namespace) -> Model:
    keep_memory()  # Here, and not in `load`, since a library has no business changing the allocator.
    return tercet.load(arguments.model, device=arguments.device, trust_code=arguments.trust_code)


def _translate_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("text", metavar="TEXT", nargs="?", help="default: each line of stdin")
    parser.add_argument("--beam", type=int, metavar="N", help="1 is greedy search (default: the run's task.beam)")
    parser.add_argument("--encoding", metavar="E", help="of stdin, where it cannot be detected")


def _translate(arguments: argparse.Namespace) -> None:
    from tercet.data.lines import stream_lines

    model = load_model(arguments)
    model.translate([], beam=arguments.beam)  # Refuses the wrong model or beam before waiting for input.
    if arguments.text is not None:
        blocks = iter([arguments.text.split("\n")])
    else:
        blocks = stream_lines(sys.stdin.buffer, "stdin", arguments.encoding)
    for lines in blocks:
        for start in range(0, len(lines), _LINES_AT_A_TIME):
            print(*model.translate(lines[start : start + _LINES_AT_A_TIME], beam=arguments.beam), sep="\n", flush=True)


def _generate_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("prompt", metavar="PROMPT")
    parser.add_argument("--max-tokens", type=int, default=100, metavar="N", help="how many to add (default: 100)")
    parser.add_argument(
        "--temperature", type=float, default=1.0, metavar="T", help="0 takes the likeliest (default: 1)"
    )
    parser.add_argument("--top-k", type=int, metavar="K", help="draw among the K likeliest tokens")
    parser.add_argument("--top-p", type=float, default=1.0, metavar="P", help="draw among the fewest that add up to P")
    parser.add_argument("--seed", type=int, metavar="S", help="the same seed gives the same text")


def _generate(arguments: argparse.Namespace) -> None:
    settings = {name: getattr(arguments, name) for name in ("max_tokens", "temperature", "top_k", "top_p", "seed")}
    print(load_model(arguments).generate(arguments.prompt, **settings))


def _fill_mask_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("text", metavar="TEXT", help="with [MASK] for each token to fill in")
    parser.add_argument("--top-k", type=int, default=5, metavar="K", help="how many to list (default: 5)")


def _fill_mask(arguments: argparse.Namespace) -> None:
    for number, candidates in enumerate(load_model(arguments).fill_mask(arguments.text, top_k=arguments.top_k), 1):
        print(f"[MASK] {number}")
        for text, probability in candidates:
            print(f"  {probability:.4f}  {text}")


def _attention_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("text", metavar="TEXT")
    parser.add_argument("-o", "--output", type=Path, default=Path("attention.html"), help="default: attention.html")


def _attention(arguments: argparse.Namespace) -> None:
    from tercet.files import write_text
    from tercet.inference.attention import attention_maps
    from tercet.inference.viewer import attention_page

    model, output = load_model(arguments), arguments.output.expanduser()
    if output.is_dir():
        output /= "attention.html"
    write_text(output, attention_page(arguments.text, attention_maps(model.task, model.transformer, arguments.text)))
    print(output)


COMMANDS = [
    ("translate", "translate a text, or each line of stdin", _translate_arguments, _translate),
    ("generate", "continue a text", _generate_arguments, _generate),
    ("fill-mask", "rank the tokens for each [MASK]", _fill_mask_arguments, _fill_mask),
    ("attention", "write a page that shows what each head looks at", _attention_arguments, _attention),
]
