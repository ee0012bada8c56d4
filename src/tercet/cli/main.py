"""The `tercet` command."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version

from tercet.cli import challenge, models, studies
from tercet.errors import InputError, explain
from tercet.startup import limit_spinning, require_posix

_CONFIGURED = {  # Hydra parses their arguments.
    "train": "train a model, or run a sweep",
    "prepare": "download and tokenise a run's data, and describe it",
}


def main(argv: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # Whatever the locale.
    limit_spinning()
    with _clean_exit():
        require_posix()
        run_command(arguments)


def run_command(arguments: list[str]) -> None:
    for argument in arguments:
        if any("\udc80" <= character <= "\udcff" for character in argument):
            raise InputError(f"The argument {argument!a} is not UTF-8 text. Set the terminal to UTF-8.")
    if arguments[:1] in (["-sc"], ["--shell-completion"]):  # As Hydra's script for the shell calls it.
        arguments.insert(0, "train")
    if arguments and arguments[0] in _CONFIGURED:
        from tercet.cli.train import run_configured

        run_configured(arguments[0], arguments[1:])
        return
    parser = argparse.ArgumentParser(prog="tercet", description="Train and compare Transformers.")
    parser.add_argument("--version", action="version", version=f"tercet {version('tercet')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(name: str, summary: str, run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        command.set_defaults(run=run)
        return command

    for name, summary in _CONFIGURED.items():
        commands.add_parser(name, help=summary)
    for module in (models, studies, challenge):
        module.add_commands(add)
    if arguments and arguments[0] in commands.choices:  # Only on its own can a command mix options and positionals.
        command = commands.choices[arguments[0]]
        if command.get_default("others") is None:
            parsed = command.parse_intermixed_args(arguments[1:])
        else:  # It hands the options that it does not know to another program.
            parsed, others = command.parse_known_args(arguments[1:])
            parsed.others = others
    else:
        parsed = parser.parse_args(arguments or ["--help"])
    parsed.run(parsed)


@contextmanager
def _clean_exit() -> Iterator[None]:
    """Exit with one message and no traceback, unless the fault is in the code."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has had enough, as `head` does. Python would try to flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        sys.exit(f"Error: {message}")
