"""The plan in a stored `study.json`. A study keeps the rule by which it was run."""

from typing import Any


def upgrade_plan(plan: dict[str, Any]) -> dict[str, Any]:
    """In format 1, verdicts cover seeds alone."""
    return plan if plan["format"] > 1 else plan | {"counts_examples": False}
