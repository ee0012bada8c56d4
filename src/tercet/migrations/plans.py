"""The plan in a stored `study.json`. A study keeps the rule by which it was run."""

from typing import Any


def upgrade_plan(plan: dict[str, Any]) -> dict[str, Any]:
    """In format 1, verdicts cover seeds alone, and tuning takes the best of its trials."""
    if plan["format"] > 1:
        return plan
    tuning = {"tunes": ["optim.lr"], "fits_curve": False} if plan.get("rates") else {}
    return plan | tuning | {"counts_examples": False}
