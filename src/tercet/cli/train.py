"""The commands that take Hydra's overrides: `tercet train` and `tercet prepare`."""

import argparse
import os
import re
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import hydra
import yaml

from tercet.cli.printing import how_to_resume, print_run
from tercet.config.schema import Config
from tercet.config.validation import plain
from tercet.console import notice, plural
from tercet.errors import InputError
from tercet.files import bundled
from tercet.jobs.command import Command
from tercet.jobs.compose import clear_errors, register
from tercet.jobs.launch import run_alone
from tercet.jobs.overrides import quoted
from tercet.jobs.progress import Outcome
from tercet.runs.environment import is_first_process, stopped_status
from tercet.runs.folder import RunFolder, find_runs
from tercet.runs.identity import run_name

if TYPE_CHECKING:
    from tercet.jobs.study import StudyResult

_QUESTIONS = {"-h", "--help", "--hydra-help", "-i", "--info", "-sc", "--shell-completion", "--version"}


def run_configured(verb: str, arguments: list[str]) -> None:
    options, rest = _parser(verb).parse_known_args(arguments)
    sweeping = options.multirun or any(argument.startswith("sweep=") for argument in rest)
    typed = [quoted(argument, sweeping) for argument in rest if _is_override(argument)]
    others = [argument for argument in rest if not _is_override(argument)]
    command = Command(
        typed,
        options.config_dir,
        options.config_name,
        options.config_path,
        options.stored,
        options.trust_code,
        sets_up_logging=True,
    )
    if options.cfg and options.stored:
        print(yaml.safe_dump(plain(command.config()), sort_keys=False, allow_unicode=True))
    elif options.cfg or _QUESTIONS & set(others):
        _ask_hydra(command, [f"--cfg={options.cfg}", *others] if options.cfg else others)
    elif others:
        raise InputError(f"{others[0]} is no option and no override. Give KEY=VALUE, or see `tercet {verb} --help`.")
    elif verb == "prepare" or command.composed.dry_run:
        _describe(command, verb, options.multirun or command.is_sweep)
    elif not (options.multirun or command.is_sweep):
        _conclude_run(*command.run(run_alone))
    elif command.is_search:
        folder = command.search()
        notice(f"The trials are in {folder}. To list them, best first: tercet runs {folder} --sort val/loss")
    else:
        _conclude_sweep(command.study())


def _parser(verb: str) -> argparse.ArgumentParser:
    """Of our options, and of those of Hydra's that say what to run."""
    parser = argparse.ArgumentParser(f"tercet {verb}", add_help=False, allow_abbrev=False)
    parser.add_argument("--from", dest="stored", type=Path)
    parser.add_argument("--trust-code", action="store_true")
    parser.add_argument("--run", "-r", action="store_true")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--cfg", "-c")
    parser.add_argument("--config-dir", "-cd")
    parser.add_argument("--config-name", "-cn")
    parser.add_argument("--config-path", "-cp")
    return parser


def _is_override(argument: str) -> bool:
    return bool(re.match(r"[+~]*[\w./@]+=|~[\w./@]+$", argument))


def _ask_hydra(command: Command, options: list[str]) -> None:
    """For help, the composed config, or a shell's completion."""
    register()
    program = sys.argv[0] if sys.argv[0].endswith("train.py") else "tercet"
    sources = [option for option in command.options if option.startswith("--config")]
    sys.argv = [program, *command.overrides, *sources, *options]
    if "COMP_LINE" in os.environ:  # Hydra takes every word after the program's name for an override.
        os.environ["COMP_LINE"], n_verbs = re.subn(r"^(\S+) +(train|prepare) ", r"\1 ", os.environ["COMP_LINE"])
        if program == "tercet" and not n_verbs:
            return
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, where it would print a traceback and exit.
    with clear_errors():
        hydra.main(str(bundled("conf")), "config", version_base="1.3")(lambda _: None)()


def _describe(command: Command, verb: str, sweeping: bool) -> None:
    from tercet.jobs.lineup import Lineup
    from tercet.jobs.sweep import Sweep

    if sweeping:
        lineup = Lineup(Sweep(command))
        sharing = lineup.share_machine()
        configs = [sharing.placed(job.config) for job in lineup.jobs]
    else:
        configs = [command.config()]
    from tercet.cli.estimates import print_data, print_estimate  # Only now, since they need torch.

    for config in configs:
        if sweeping:
            print(f"\n== {run_name(config)} ==")
        if verb == "prepare":
            print_data(config)
        else:
            print_estimate(config)


def _conclude_run(config: Config, outcome: Outcome) -> None:
    if outcome.status == "finished" and outcome.folder and is_first_process():
        print_run(RunFolder(outcome.folder))
    if outcome.status == "unfinished":
        reason = "Stopped by a signal" if outcome.signal else "trainer.max_time is up"
        notice(f"{reason}. The run is unfinished. {how_to_resume(config)}")
        sys.exit(outcome.signal and stopped_status(outcome.signal))


def _conclude_sweep(result: "StudyResult") -> None:
    from tercet.studies.report import make_report

    if result.signal:
        notice(f"The sweep was stopped. {how_to_resume(result.jobs[0][0])}")
        sys.exit(stopped_status(result.signal))
    if not is_first_process():
        return
    notice("")
    outcomes = [outcome for _, outcome in result.jobs]
    for study in result.folders:
        if runs := {run.path.resolve() for run in find_runs(study)}:
            with suppress(BrokenPipeError):
                print(make_report(study), flush=True)
        if others := runs - {outcome.folder.resolve() for outcome in outcomes if outcome.folder}:
            notice(f"The report includes {len(others)} earlier runs in {study}. To keep sweeps apart, pass study=NAME.")
    counts = Counter(
        "finished before" if outcome.status == "finished" and not outcome.trained else outcome.status
        for outcome in outcomes
    )
    notice(f"{plural(len(outcomes), 'job')}: {', '.join(f'{count} {name}' for name, count in counts.items())}.")
    for config, outcome in result.jobs:
        if outcome.status != "finished":
            notice(f"  {run_name(config)}: {outcome.error or f'unfinished. {how_to_resume(config)}'}")
    if any(outcome.status == "failed" or outcome.signal for outcome in outcomes):
        sys.exit(1)
