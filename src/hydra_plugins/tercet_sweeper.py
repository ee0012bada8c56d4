"""Hydra takes a sweeper only from this namespace, and imports it in every Hydra program: keep it light."""

from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser


class StudySweeper(BasicSweeper):
    """Makes the same grid as Hydra's own, and runs it as a study."""

    def grid(self, arguments: list[str]) -> list[list[str]]:
        """Each job's overrides."""
        assert self.hydra_context is not None
        parser = OverridesParser.create(self.hydra_context.config_loader)
        return self.split_arguments(parser.parse_overrides([*self._parse_config(), *arguments]), None)[0]

    def sweep(self, arguments: list[str]) -> Any:
        from tercet.jobs.study import Study
        from tercet.jobs.sweep import Sweep

        return Study(Sweep(self, arguments)).run()
