"""The commands that take Hydra's overrides: `tercet train` and `tercet prepare`."""

import argparse
import os
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import hydra
import yaml
from hydra._internal.utils import get_args_parser
from hydra.types import RunMode

from tercet.cli.printing import how_to_resume, print_run
from tercet.config.schema import Config
from tercet.config.validation import plain
from tercet.console import notice
from tercet.errors import InputError
from tercet.jobs.compose import Composer, bundled, clear_errors, hydra_arguments
from tercet.jobs.launch import run_alone
from tercet.jobs.progress import Outcome
from tercet.jobs.rerun import compose_from
from tercet.jobs.study import StudyResult, open_study, require_one_run
from tercet.jobs.sweep import is_search, search
from tercet.runs.environment import is_first_process, stopped_status
from tercet.runs.folder import RunFolder, find_runs
from tercet.runs.identity import run_name


def run_configured(command: str, arguments: list[str]) -> None:
    sys.argv = [f"tercet {command}", *hydra_arguments(arguments)]
    parser = get_args_parser()
    parser.add_argument("--from", dest="stored", type=Path)
    parser.add_argument("--trust-code", action="store_true")
    options = parser.parse_args()
    composer = Composer(options.config_dir, options.config_name or "config", options.config_path)
    if options.stored:
        composer, options.overrides = compose_from(
            options.stored, options.overrides, options.config_dir, options.trust_code
        )
        if options.cfg:
            return print(yaml.safe_dump(plain(composer.config(options.overrides)), sort_keys=False, allow_unicode=True))
    if options.help or options.hydra_help or options.cfg or options.info or options.shell_completion:
        os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, where it would print a traceback and exit.
        with clear_errors():
            return hydra.main(str(bundled("conf")), "config", version_base="1.3")(lambda _: None)()

    composed = composer.compose(options.overrides)
    sweeping, training = (
        options.multirun or composed.hydra.mode == RunMode.MULTIRUN,
        command == "train" and not composed.dry_run,
    )
    if sweeping and training and is_search(composed):
        folder = search(composer, options.overrides)
        return notice(f"The trials are in {folder}. To list them, best first: tercet runs {folder} --sort val/loss")
    study = open_study(composer, composed, _repeated(options), training) if sweeping else None
    configs = [job.config for job in study.jobs] if study else [require_one_run(composer.config(options.overrides))]
    if not training:
        from tercet.cli.estimates import print_data, print_estimate

        for config in configs:
            print(f"\n== {run_name(config)} ==\n" * bool(study), end="")
            (print_data if command == "prepare" else print_estimate)(config)
    elif study:
        _conclude_sweep(study.run())
    elif composed.hydra.launcher["_target_"].endswith("BasicLauncher"):
        _conclude_run(configs[0], run_alone(configs[0]))
    else:
        raise InputError("Hydra uses a launcher only in a multirun. Add -m, even for one job.")
    return None


def _repeated(options: argparse.Namespace) -> list[str]:
    """The options that say where the config came from."""
    given = {"--config-dir": options.config_dir, "--config-name": options.config_name, "--from": options.stored}
    return [f"{name}={value}" for name, value in given.items() if value] + ["--trust-code"] * options.trust_code


def _conclude_run(config: Config, outcome: Outcome) -> None:
    if outcome.status == "failed":
        raise InputError(outcome.error)
    if outcome.status == "finished" and outcome.folder and is_first_process():
        print_run(RunFolder(outcome.folder))
    if outcome.status == "unfinished":
        reason = "Stopped by a signal" if outcome.signal else "trainer.max_time is up"
        notice(f"{reason}. The run is unfinished. {how_to_resume(config)}")
        sys.exit(outcome.signal and stopped_status(outcome.signal))


def _conclude_sweep(result: StudyResult) -> None:
    from tercet.cli.studies import print_report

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
                print_report(study)
        if others := runs - {outcome.folder.resolve() for outcome in outcomes if outcome.folder}:
            notice(f"The report includes {len(others)} earlier runs in {study}. To keep sweeps apart, pass study=NAME.")
    counts = Counter(one.status + " before" * (one.status == "finished" and not one.trained) for one in outcomes)
    notice(f"{len(outcomes)} jobs: {', '.join(f'{count} {name}' for name, count in counts.items())}.")
    for config, outcome in result.jobs:
        if outcome.status != "finished":
            notice(f"  {run_name(config)}: {outcome.error or f'unfinished. {how_to_resume(config)}'}")
    if any(outcome.status == "failed" or outcome.signal for outcome in outcomes):
        sys.exit(1)
