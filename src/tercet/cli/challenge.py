"""`tercet challenge`."""

import argparse
import sys
from pathlib import Path

from tercet.cli import AddCommand
from tercet.errors import InputError


def add_commands(add: AddCommand) -> None:
    parser = add("challenge", "try an idea against an arena's champion, and keep it if it is better", _challenge)
    parser.add_argument("arena", type=Path, metavar="ARENA", help="its folder, as in outputs/arena")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="what differs from the champion's config")
    parser.add_argument("--config-dir", "-cd", metavar="DIR", help="the folder of your own config files")
    parser.add_argument("--note", default="", metavar="TEXT", help="what the idea is, for the ledger")
    parser.add_argument("--json", action="store_true", help="print the ledger's new line")
    parser.add_argument("--timeout", type=float, metavar="S", help="fail a run that shows no progress for S seconds")
    parser.add_argument("--restore", type=Path, metavar="DIR", help="write the champion's source and config there")
    parser.add_argument("--final", action="store_true", help="score the first and the last champion on the test split")


def _challenge(arguments: argparse.Namespace) -> None:
    from tercet.jobs.overrides import quoted
    from tercet.referee.calls import answer
    from tercet.referee.entering import Idea

    if "=" in arguments.arena.name and not arguments.arena.is_dir():
        raise InputError(f"Name the arena's folder first, as in `tercet challenge outputs/arena {arguments.arena}`.")
    idea = Idea(list(map(quoted, arguments.overrides)), arguments.note, arguments.config_dir, arguments.timeout)
    entry = answer(arguments.arena, idea, arguments.restore, arguments.final)
    print(entry.as_json() if arguments.json else entry, flush=True)
    if entry.outcome in ("refused", "failed"):
        sys.exit(1)
