"""The state in a stored checkpoint."""

from typing import Any


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """In place, as Lightning's hook requires. In format 1, one callback held all the state."""
    if checkpoint["format"] > 1:
        return
    overseer = checkpoint["callbacks"].pop("Overseer")
    tally, pending = overseer["tally"], overseer["pending"]
    run = {"tokens": tally["tokens"], "seconds": tally["seconds"]}
    row = {name: total - pending["since"][name] for name, total in run.items()}
    row |= {"nats": pending["nats"], "targets": pending["targets"]}
    checkpoint["callbacks"] |= {"Meter": {"run": run, "row": row}, "Selection": overseer["selection"]}
