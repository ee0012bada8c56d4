"""The `tercet` command."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from tercet.cli import evaluate, export, inference, predicting, report
from tercet.cli.exits import clean_exit
from tercet.errors import InputError

_CONFIGURED = {  # Hydra parses their arguments.
    "train": "train a model, or run a sweep",
    "prepare": "download and tokenise a run's data, and describe it",
}


def main(argv: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # Whatever the locale.
    with clean_exit():
        _run(arguments)


def _run(arguments: list[str]) -> None:
    for argument in arguments:
        if any("\udc80" <= character <= "\udcff" for character in argument):
            raise InputError(f"The argument {argument!a} is not UTF-8 text. Set the terminal to UTF-8.")
    if arguments and arguments[0] in _CONFIGURED:
        from tercet.cli.configured import run_configured

        _find_users_classes()
        run_configured(arguments[0], arguments[1:])
        return
    parser = argparse.ArgumentParser(prog="tercet", description="Train and compare Transformers.")
    parser.add_argument("--version", action="version", version=f"tercet {version('tercet')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in _CONFIGURED.items():
        commands.add_parser(name, help=summary)
    for name, summary, add_arguments, run in [
        ("evaluate", "score a model on its own or other data", evaluate.add_arguments, evaluate.run),
        *inference.COMMANDS,
        *predicting.COMMANDS,
        ("export", "write a model as a Hugging Face folder", export.add_arguments, export.run),
        ("report", "compare the runs of a study", report.add_arguments, report.run),
    ]:
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        add_arguments(command)
        command.set_defaults(run=run)
    if arguments and arguments[0] in commands.choices:  # Only on its own can a command mix options and positionals.
        parsed = commands.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    else:
        parsed = parser.parse_args(arguments or ["--help"])
    if getattr(parsed, "trust_code", False):
        _find_users_classes()
    parsed.run(parsed)


def _find_users_classes() -> None:
    """Let a `_target_` name a module of the current folder. Otherwise nothing is imported from there."""
    sys.path.append(str(Path.cwd()))
