"""`tercet export MODEL OUT`."""

import argparse
from pathlib import Path

from tercet.cli.arguments import add_model_arguments, load_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("out", metavar="OUT", type=Path, help="a new folder")


def run(arguments: argparse.Namespace) -> None:
    from tercet.interop.exporting import export

    export(load_model(arguments), arguments.out.expanduser())
    print(arguments.out)
