"""The commands that use a trained model."""

from __future__ import annotations

import argparse
import io
import json
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tercet
from tercet.allocator import keep_memory
from tercet.cli import AddCommand
from tercet.data.tally import counts_added_up
from tercet.errors import InputError, optional

if TYPE_CHECKING:
    from tercet.inference.model import Model

_LINES_AT_A_TIME = 1000


def add_commands(add: AddCommand) -> None:
    def model_command(name: str, summary: str, run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        parser = add(name, summary, run)
        parser.add_argument("model", metavar="MODEL", help="a run folder, or a Hugging Face name or folder")
        parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
        parser.add_argument("--trust-code", action="store_true", help="import the classes that the model names")
        return parser

    parser = model_command("evaluate", "score a model on its own or other data", _evaluate)
    parser.add_argument("overrides", metavar="OVERRIDE", nargs="*", help="data=NAME, data.KEY=VALUE or task.KEY=VALUE")
    parser.add_argument("--split", help="val, test or a name of data.extra_tests (default: test, if there is one)")
    parser.add_argument("--json", action="store_true", help="print the metrics alone, as JSON")

    parser = model_command("translate", "translate a text, or each line of stdin", _translate)
    _add_input_arguments(parser, "default: each line of stdin")
    parser.add_argument("--beam", type=int, metavar="N", help="1 is greedy search (default: the run's task.beam)")
    parser.add_argument("--max-output", type=int, metavar="N", help="in tokens (default: the run's task.max_output)")

    parser = model_command("generate", "continue a text", _generate)
    parser.add_argument("prompt", metavar="PROMPT")
    _add_sampling_arguments(parser, temperature=1.0)

    parser = model_command("fill-mask", "rank the tokens for each [MASK]", _fill_mask)
    parser.add_argument("text", metavar="TEXT", help="with [MASK] for each token to fill in")
    parser.add_argument("--top-k", type=int, default=5, metavar="K", help="how many to list (default: 5)")

    parser = model_command("attention", "write a page that shows what each head looks at", _attention)
    parser.add_argument("text", metavar="TEXT", help="or whatever else the model reads, such as an image's path")
    parser.add_argument("-o", "--output", type=Path, default=Path("attention.html"), help="default: attention.html")

    parser = model_command("predict", "give labels, entities, answers, captions, transcripts or actions", _predict)
    _add_input_arguments(parser, "a text, a file or an observation (default: each line of stdin; a tab parts a pair)")
    parser.add_argument(
        "second", metavar="SECOND", nargs="?", help="the second text of a pair, or a question's passage"
    )

    parser = model_command("embed", "write the vectors of texts to a .npy file", _embed)
    _add_input_arguments(parser, "default: each line of stdin")
    meaning = "model is a sentence-transformers folder's own (default: mean)"
    parser.add_argument("--pooling", choices=["cls", "mean", "none", "model"], default="mean", help=meaning)
    parser.add_argument("--layer", type=int, default=-1, metavar="N", help="0 is the embeddings (default: the last)")
    parser.add_argument("-o", "--output", type=Path, default=Path("embeddings.npy"), help="default: embeddings.npy")

    parser = model_command("chat", "hold a conversation", _chat)
    _add_input_arguments(parser, "one message (default: a conversation, with a message on each line of stdin)")
    parser.add_argument("--system", metavar="TEXT", help="a system message to begin with")
    _add_sampling_arguments(parser, temperature=0.7)

    parser = model_command("lm-eval", "score a decoder on the tasks of lm-eval", _lm_eval)
    parser.epilog = "The options that follow MODEL, such as --tasks, go to `lm-eval run`."
    parser.set_defaults(others=[])

    parser = model_command("export", "write a model as a Hugging Face folder", _export)
    parser.add_argument("out", metavar="OUT", type=Path, help="a new folder")


def _add_input_arguments(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("text", metavar="TEXT", nargs="?", help=meaning)
    parser.add_argument("--encoding", metavar="E", help="of stdin, where it cannot be detected")


def _add_sampling_arguments(parser: argparse.ArgumentParser, temperature: float) -> None:
    parser.add_argument("--max-tokens", type=int, default=100, metavar="N", help="how many to add (default: 100)")
    meaning = f"0 takes the likeliest (default: {temperature:g})"
    parser.add_argument("--temperature", type=float, default=temperature, metavar="T", help=meaning)
    parser.add_argument("--top-k", type=int, metavar="K", help="draw among the K likeliest tokens")
    parser.add_argument("--top-p", type=float, default=1.0, metavar="P", help="draw among the fewest that add up to P")
    meaning = "above 1, makes the tokens that the text holds already less likely"
    parser.add_argument("--repetition-penalty", type=float, default=1.0, metavar="R", help=meaning)
    parser.add_argument("--seed", type=int, metavar="S", help="the same seed gives the same text")


def _load_model(arguments: argparse.Namespace) -> Model:
    from tercet.jobs.placement import share_threads

    # Here, and not in `load`, since a library has no business changing the allocator or the threads.
    keep_memory()
    share_threads()
    return tercet.load(arguments.model, device=arguments.device, trust_code=arguments.trust_code)


def _read_blocks(arguments: argparse.Namespace) -> Iterator[list[str]]:
    """The lines of stdin: as many as have arrived, up to a limit. A thread reads ahead, since reading waits."""
    from tercet.data.readers.lines import stream_lines

    arrived = queue.Queue[str | Exception | None](_LINES_AT_A_TIME)

    def read() -> None:
        try:
            for line in stream_lines(io.FileIO(sys.stdin.fileno(), closefd=False), "stdin", arguments.encoding):
                arrived.put(line)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        *lines, last = [arrived.get(), *(arrived.get() for _ in range(arrived.qsize()))]
        if block := [line for line in [*lines, last] if isinstance(line, str)]:
            yield block
        if isinstance(last, Exception):
            raise last
        if last is None:
            return


def _output_file(arguments: argparse.Namespace, name: str) -> Path:
    output = arguments.output.expanduser()
    return output / name if output.is_dir() else output


def _sampling(arguments: argparse.Namespace) -> dict[str, Any]:
    names = ("max_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "seed")
    return {name: getattr(arguments, name) for name in names}


def _evaluate(arguments: argparse.Namespace) -> None:
    from tercet.cli.printing import print_scores
    from tercet.jobs.compose import evaluation_settings

    model = _load_model(arguments)
    scores = model.score(arguments.split, **evaluation_settings(arguments.overrides, model.spec.data.name))
    if arguments.json:
        print(json.dumps(scores.metrics))
    else:
        print_scores(scores.metrics, {}, scores.signatures)


def _translate(arguments: argparse.Namespace) -> None:
    model = _load_model(arguments)
    settings = {"beam": arguments.beam, "max_output": arguments.max_output}
    model.translate([], **settings)  # Refuses the wrong model or beam before waiting for input.
    with counts_added_up():
        for lines in _read_blocks(arguments) if arguments.text is None else [arguments.text.split("\n")]:
            print(*model.translate(lines, **settings), sep="\n", flush=True)


def _generate(arguments: argparse.Namespace) -> None:
    print(_load_model(arguments).generate(arguments.prompt, **_sampling(arguments)))


def _fill_mask(arguments: argparse.Namespace) -> None:
    for number, candidates in enumerate(_load_model(arguments).fill_mask(arguments.text, top_k=arguments.top_k), 1):
        print(f"[MASK] {number}")
        for text, probability in candidates:
            print(f"  {probability:.4f}  {text}")


def _attention(arguments: argparse.Namespace) -> None:
    from tercet.files import write_text
    from tercet.inference.viewer import attention_page

    model = _load_model(arguments)
    output = _output_file(arguments, "attention.html")
    write_text(output, attention_page(arguments.text, list(model.attention(arguments.text).values())))
    print(output)


def _predict(arguments: argparse.Namespace) -> None:
    model = _load_model(arguments)
    model.predict([])  # Refuses the wrong model before waiting for input.
    if arguments.text is not None:
        blocks = iter([[tuple(text for text in (arguments.text, arguments.second) if text is not None)]])
    else:
        n_tabs = max(model.task.n_inputs) - 1
        blocks = ([tuple(line.split("\t", n_tabs)) for line in lines] for lines in _read_blocks(arguments))
    with counts_added_up():
        for inputs in blocks:
            blank = [arguments.text is None and not "".join(texts).strip() for texts in inputs]
            found = iter(model.predict(texts for texts, skipped in zip(inputs, blank, strict=True) if not skipped))
            lines = ("" if skipped else json.dumps(next(found), ensure_ascii=False) for skipped in blank)
            print(*lines, sep="\n", flush=True)


def _embed(arguments: argparse.Namespace) -> None:
    import numpy as np

    from tercet.files import atomic

    model = _load_model(arguments)
    output = _output_file(arguments, "embeddings.npy")
    texts = list(chain.from_iterable(_read_blocks(arguments))) if arguments.text is None else [arguments.text]
    if not texts:
        raise InputError("There is nothing to embed. Give a text, or lines on stdin.")
    vectors = model.embed(texts, pooling=arguments.pooling, layer=arguments.layer)
    if isinstance(vectors, list):  # Texts differ in length, and NaN cannot be taken for a vector.
        longest = max(map(len, vectors))
        vectors = np.stack(
            [np.pad(rows, [(0, longest - len(rows)), (0, 0)], constant_values=np.nan) for rows in vectors]
        )
    with atomic(output) as draft, draft.open("wb") as file:
        np.save(file, vectors)
    print(output)


def _chat(arguments: argparse.Namespace) -> None:
    model = _load_model(arguments)
    model.chat_task()  # Refuses the wrong model before waiting for input.
    messages = [{"role": "system", "content": arguments.system}] if arguments.system else []

    def invite() -> None:
        if arguments.text is None and sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)

    invite()
    for lines in [[arguments.text]] if arguments.text is not None else _read_blocks(arguments):
        for line in filter(str.strip, lines):
            messages.append({"role": "user", "content": line})
            reply = model.chat(messages, on_text=lambda text: print(text, end="", flush=True), **_sampling(arguments))
            messages.append({"role": "assistant", "content": reply})
            print(flush=True)
        invite()


def _export(arguments: argparse.Namespace) -> None:
    from tercet.interop.card import model_card
    from tercet.interop.exporting import export
    from tercet.interop.importing import is_hub_name
    from tercet.jobs.rerun import command_of
    from tercet.runs.folder import RunFolder

    model = _load_model(arguments)
    path = Path(arguments.model).expanduser().absolute()
    run = next((run for run in map(RunFolder, (path, path.parent)) if run.exists() and not model.spec.imported), None)
    origin = run.read_config().get("init") if run else arguments.model
    base = origin if origin and model.spec.family and is_hub_name(origin) else None
    card = model_card(model, run.read_result(), command_of(run), base) if run else model_card(model, base=base)
    export(model, arguments.out.expanduser(), card)
    print(arguments.out)


def _lm_eval(arguments: argparse.Namespace) -> None:
    optional("lm_eval", "lm-eval")
    from tercet.inference.lm_eval import run_harness

    run_harness(arguments.model, arguments.device, arguments.trust_code, arguments.others)
