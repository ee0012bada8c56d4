"""A run, as Python users see it."""

from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tercet.runs.folder import RunFolder, Status

if TYPE_CHECKING:
    from tercet.inference.model import Model


@dataclass(frozen=True)
class Run:
    """Each attribute is read from the folder when it is asked for, so it follows a run that is still training."""

    folder: Path
    trusted: bool = field(default=False, compare=False, repr=False)
    """Whether its classes are the caller's own choice, as they are if `tercet.train` returned it."""

    @property
    def status(self) -> Status:
        return RunFolder(self.folder).read_result().status

    @property
    def metrics(self) -> dict[str, float]:
        """The final scores, such as "test/loss". Empty until the run has finished."""
        return RunFolder(self.folder).read_result().metrics

    @property
    def config(self) -> dict[str, Any]:
        return RunFolder(self.folder).read_config()

    @property
    def history(self) -> list[dict[str, float]]:
        """The rows of `metrics.jsonl`."""
        return RunFolder(self.folder).read_metrics()

    def load(self, *, device: str | None = None, trust_code: bool = False) -> "Model":
        # By name, since inference stands above run folders, and needs torch.
        return resolve_name("tercet.load")(self.folder, device=device, trust_code=trust_code or self.trusted)
