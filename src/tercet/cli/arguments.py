"""The arguments that the commands on a model share."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import tercet
from tercet.allocator import keep_memory

if TYPE_CHECKING:
    from tercet.inference.model import Model

_LINES_AT_A_TIME = 1000


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder, or a Hugging Face name or folder")
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    parser.add_argument("--trust-code", action="store_true", help="import the classes that the model names")


def load_model(arguments: argparse.Namespace) -> Model:
    keep_memory()  # Here, and not in `load`, since a library has no business changing the allocator.
    return tercet.load(arguments.model, device=arguments.device, trust_code=arguments.trust_code)


def add_input_arguments(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("text", metavar="TEXT", nargs="?", help=meaning)
    parser.add_argument("--encoding", metavar="E", help="of stdin, where it cannot be detected")


def read_blocks(arguments: argparse.Namespace) -> Iterator[list[str]]:
    """The lines of stdin, a limited number at a time, and each as soon as it is there."""
    from tercet.data.lines import stream_lines

    for lines in stream_lines(sys.stdin.buffer, "stdin", arguments.encoding):
        yield from (lines[start : start + _LINES_AT_A_TIME] for start in range(0, len(lines), _LINES_AT_A_TIME))


def add_sampling_arguments(parser: argparse.ArgumentParser, temperature: float) -> None:
    parser.add_argument("--max-tokens", type=int, default=100, metavar="N", help="how many to add (default: 100)")
    meaning = f"0 takes the likeliest (default: {temperature:g})"
    parser.add_argument("--temperature", type=float, default=temperature, metavar="T", help=meaning)
    parser.add_argument("--top-k", type=int, metavar="K", help="draw among the K likeliest tokens")
    parser.add_argument("--top-p", type=float, default=1.0, metavar="P", help="draw among the fewest that add up to P")
    parser.add_argument("--seed", type=int, metavar="S", help="the same seed gives the same text")


def sampling(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("max_tokens", "temperature", "top_k", "top_p", "seed")}
