"""From a call's overrides and the user's present source to a contender, which no later edit can change."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from tercet.config.schema import Config
from tercet.config.validation import changed, plain
from tercet.console import notice
from tercet.jobs.command import Command
from tercet.jobs.overrides import key_of
from tercet.jobs.workers import call
from tercet.referee.arena import Arena, Contender, Measures
from tercet.referee.fair_play import require_acting, require_acting_in


@dataclass(frozen=True)
class Idea:
    """What a call asks for."""

    overrides: Sequence[str]
    """Quoted for Hydra."""
    note: str = ""
    config_dir: str | PathLike[str] | None = None
    timeout: float | None = None

    def config(self, champion: Contender | None = None) -> Config:
        """The overrides on the champion's config, or else on the defaults."""
        require_acting(self.overrides)
        # The champion may have the setting already, perhaps from this very call.
        overrides = [
            f"++{override.lstrip('+')}" if _adds_setting(override) else override for override in self.overrides
        ]
        command = Command(overrides, self.config_dir, stored=champion.path if champion else None, trust_code=True)
        config = command.composer.config(command.overrides)
        if champion is not None:
            config = self._with_the_rest_of(champion, config)
        command.require_read([config])
        require_acting_in(config)
        return config

    def _with_the_rest_of(self, champion: Contender, config: Config) -> Config:
        """What a stored config does not hand on to a command."""
        typed = set(map(key_of, self.overrides))
        decide = {f"decide.{key}": value for key, value in plain(champion.config.decide).items()}
        config = changed(config, {key: value for key, value in decide.items() if key not in typed})
        files = {name: path for name, path in champion.config_files.items() if name.partition("/")[0] not in typed}
        for name in files.keys() & config.config_files.keys():
            if Path(files[name]).read_bytes() != Path(config.config_files[name]).read_bytes():
                choice = "=".join(name.removesuffix(".yaml").rsplit("/", 1))
                notice(f"{name} has changed, and the champion's values stay. To try the new ones, add {choice}.")
        return replace(config, config_files=config.config_files | files)


def enter(arena: Arena, config: Config, timeout: float | None, stored: Path | None = None) -> Contender:
    """The modules that are `stored` in a folder stand in for the user's present ones."""
    return arena.enter(config, call("tercet.referee.inspection.read_source", config, stored, timeout=timeout))


def measure(contender: Contender, timeout: float | None) -> Measures:
    return call("tercet.referee.inspection.measure", contender, timeout=timeout)


def _adds_setting(override: str) -> bool:
    return override.startswith("+") and "." in key_of(override)
