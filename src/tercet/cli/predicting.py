"""The commands that read inputs line by line: `predict`, `embed` and `chat`."""

import argparse
import json
import sys
from itertools import chain
from pathlib import Path

from tercet.cli.arguments import (
    add_input_arguments,
    add_model_arguments,
    add_sampling_arguments,
    load_model,
    read_blocks,
    sampling,
)
from tercet.errors import InputError


def _predict_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser, "a text, a file or an observation (default: each line of stdin; a tab parts a pair)")
    parser.add_argument(
        "second", metavar="SECOND", nargs="?", help="the second text of a pair, or a question's passage"
    )


def _predict(arguments: argparse.Namespace) -> None:
    model = load_model(arguments)
    model.predict([])  # Refuses the wrong model before waiting for input.
    if arguments.text is not None:
        blocks = iter([[tuple(text for text in (arguments.text, arguments.second) if text is not None)]])
    else:
        n_tabs = max(model.task.n_inputs) - 1
        blocks = ([tuple(line.split("\t", n_tabs)) for line in lines] for lines in read_blocks(arguments))
    for inputs in blocks:
        blank = [arguments.text is None and not "".join(texts).strip() for texts in inputs]
        found = iter(model.predict(texts for texts, skipped in zip(inputs, blank, strict=True) if not skipped))
        lines = ("" if skipped else json.dumps(next(found), ensure_ascii=False) for skipped in blank)
        print(*lines, sep="\n", flush=True)


def _embed_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser, "default: each line of stdin")
    parser.add_argument("--pooling", choices=["cls", "mean", "none"], default="mean", help="default: mean")
    parser.add_argument("--layer", type=int, default=-1, metavar="N", help="0 is the embeddings (default: the last)")
    parser.add_argument("-o", "--output", type=Path, default=Path("embeddings.npy"), help="default: embeddings.npy")


def _embed(arguments: argparse.Namespace) -> None:
    import numpy as np

    from tercet.files import atomic

    model, output = load_model(arguments), arguments.output.expanduser()
    if output.is_dir():
        output /= "embeddings.npy"
    texts = list(chain.from_iterable(read_blocks(arguments))) if arguments.text is None else [arguments.text]
    if not texts:
        raise InputError("There is nothing to embed. Give a text, or lines on stdin.")
    vectors = model.embed(texts, pooling=arguments.pooling, layer=arguments.layer)
    if isinstance(vectors, list):  # Texts differ in length, and NaN cannot be taken for a vector.
        longest = max(map(len, vectors))
        vectors = np.stack([np.pad(own, [(0, longest - len(own)), (0, 0)], constant_values=np.nan) for own in vectors])
    with atomic(output) as draft, draft.open("wb") as file:
        np.save(file, vectors)
    print(output)


def _chat_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser, "one message (default: a conversation, with a message on each line of stdin)")
    parser.add_argument("--system", metavar="TEXT", help="a system message to begin with")
    add_sampling_arguments(parser, temperature=0.7)


def _chat(arguments: argparse.Namespace) -> None:
    model = load_model(arguments)
    model.chat([], max_tokens=1)  # Refuses the wrong model before waiting for input.
    messages = [{"role": "system", "content": arguments.system}] if arguments.system else []

    def invite() -> None:
        if arguments.text is None and sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)

    invite()
    for lines in [[arguments.text]] if arguments.text is not None else read_blocks(arguments):
        for line in filter(str.strip, lines):
            messages.append({"role": "user", "content": line})
            reply = model.chat(messages, on_text=lambda text: print(text, end="", flush=True), **sampling(arguments))
            messages.append({"role": "assistant", "content": reply})
            print(flush=True)
        invite()


COMMANDS = [
    ("predict", "give labels, entities, answers, captions, transcripts or actions", _predict_arguments, _predict),
    ("embed", "write the vectors of texts to a .npy file", _embed_arguments, _embed),
    ("chat", "hold a conversation", _chat_arguments, _chat),
]
