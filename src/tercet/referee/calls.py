"""What `tercet challenge` does: open the arena, judge a challenger, score the test split, or restore the champion."""

import math
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import yaml

from tercet.config.validation import plain
from tercet.console import notice
from tercet.errors import InputError
from tercet.jobs.workers import SERVER
from tercet.referee.arena import Arena, Entry, champion_in
from tercet.referee.attempt import Attempt
from tercet.referee.entering import Idea
from tercet.referee.final import score_on_test
from tercet.referee.opening import first_config, open_arena
from tercet.referee.runs import Runner


def answer(folder: Path, idea: Idea, restore: Path | None = None, final: bool = False) -> Entry:
    arena = Arena(folder.expanduser().absolute())
    if idea.timeout is not None and not 0 < idea.timeout < math.inf:
        raise InputError(f"--timeout {idea.timeout:g} is not valid: give a number of seconds above 0.")
    if (restore or final) and (idea.overrides or idea.config_dir):
        raise InputError("--restore and --final are about the champion as it is. Leave out the overrides.")
    if restore and (final or idea.note or idea.timeout):
        raise InputError("--restore only writes files. Give --final, --note and --timeout to another call.")
    if restore:
        return _restore(arena, restore.expanduser())
    started = time.monotonic()
    SERVER.connect()  # It does its imports while the config is composed.
    if final:
        return _final(arena, idea, started)
    if not arena.exists():
        config = first_config(arena, idea)
        with arena.lock("opening"):
            if not arena.exists():  # Otherwise another call was first, and this one challenges it.
                return _record(arena, open_arena(arena, config, idea), idea, started)
    return _challenge(arena, idea, started)


def _challenge(arena: Arena, idea: Idea, started: float) -> Entry:
    source = None
    while True:
        entry = Attempt(arena, idea, source).run()
        with arena.lock("ledger"):
            ledger = arena.ledger()
            if entry.number:
                notice("The ledger has the answer to this very call.")
                return entry
            if entry.outcome != "kept" or entry.champion == champion_in(ledger).number:
                return _record(arena, entry, idea, started)
        notice("It beat the champion, but another challenger did so first. It now meets that one.")
        source = arena.contender(entry).source


def _final(arena: Arena, idea: Idea, started: float) -> Entry:
    arena.require()
    with arena.lock("final"):
        ledger = arena.ledger()
        champion = champion_in(ledger)
        for entry in ledger[champion.number :]:
            if entry.outcome == "final" and entry.folder == champion.folder:
                notice("The ledger has this champion's test score.")
                return entry
        runner = Runner(arena, replace(arena.rules, timeout=idea.timeout or arena.rules.timeout))
        return _record(arena, score_on_test(runner, ledger[0], champion), idea, started)


def _record(arena: Arena, entry: Entry, idea: Idea, started: float) -> Entry:
    """A call that ends just as the last entry did is taken for its repeat, as after a kill, and adds no line."""
    entry = replace(entry, note=idea.note, overrides=list(idea.overrides))
    with arena.lock("ledger"):
        for last in arena.ledger()[-1:]:
            if replace(last, number=0, test_looks=0, time="", seconds=0.0) == entry:
                return last
        now = datetime.now(UTC).isoformat(timespec="seconds")
        return arena.append(replace(entry, time=now, seconds=round(time.monotonic() - started, 1)))


def _restore(arena: Arena, directory: Path) -> Entry:
    arena.require()
    entry = champion_in(arena.ledger())
    champion = arena.contender(entry)
    config = Runner(arena, arena.rules).config_of(champion, entry.steps[0])
    text = yaml.safe_dump(plain(config), sort_keys=False, allow_unicode=True)
    files = champion.files() | {"config.yaml": text.encode()}
    arena.write_over(directory, files)
    notice(f"{directory} now has the champion's {', '.join(files)}.")
    return entry
