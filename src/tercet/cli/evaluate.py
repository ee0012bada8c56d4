"""`tercet evaluate MODEL [OVERRIDES]`."""

import argparse
import json

from tercet.cli.arguments import add_model_arguments, load_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("overrides", metavar="OVERRIDE", nargs="*", help="data=NAME, data.KEY=VALUE or task.KEY=VALUE")
    parser.add_argument("--split", choices=["val", "test"], help="default: test, if there is one")
    parser.add_argument("--json", action="store_true", help="print the metrics alone, as JSON")


def run(arguments: argparse.Namespace) -> None:
    from tercet.cli.composition import evaluation_settings
    from tercet.cli.printing import print_scores

    model = load_model(arguments)
    scores = model.score(arguments.split, **evaluation_settings(arguments.overrides, model.blueprint.data.name))
    if arguments.json:
        print(json.dumps(scores.metrics))
    else:
        print_scores(scores.metrics, {}, scores.signatures)
