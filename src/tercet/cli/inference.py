"""The commands of the three architectures' own tasks, and `attention`."""

import argparse
from pathlib import Path

from tercet.cli.arguments import (
    add_input_arguments,
    add_model_arguments,
    add_sampling_arguments,
    load_model,
    read_blocks,
    sampling,
)


def _translate_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser, "default: each line of stdin")
    parser.add_argument("--beam", type=int, metavar="N", help="1 is greedy search (default: the run's task.beam)")


def _translate(arguments: argparse.Namespace) -> None:
    model = load_model(arguments)
    model.translate([], beam=arguments.beam)  # Refuses the wrong model or beam before waiting for input.
    for lines in read_blocks(arguments) if arguments.text is None else [arguments.text.split("\n")]:
        print(*model.translate(lines, beam=arguments.beam), sep="\n", flush=True)


def _generate_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("prompt", metavar="PROMPT")
    add_sampling_arguments(parser, temperature=1.0)


def _generate(arguments: argparse.Namespace) -> None:
    print(load_model(arguments).generate(arguments.prompt, **sampling(arguments)))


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
    parser.add_argument("text", metavar="TEXT", help="or whatever else the model reads, such as an image's path")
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
