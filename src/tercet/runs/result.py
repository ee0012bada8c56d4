"""What `result.json` holds."""

from dataclasses import dataclass, field
from typing import Any, Literal

FORMAT = 1

Status = Literal["finished", "unfinished", "failed"]


@dataclass(frozen=True, kw_only=True)
class Result:
    format: int = FORMAT
    status: Status
    error: str | None = None
    steps: int = 0
    planned_steps: int = 0
    parameters: int = 0
    train_tokens: int = 0
    train_seconds: float = 0.0
    metrics: dict[str, float] = field(default_factory=dict)
    baselines: dict[str, float] = field(default_factory=dict)
    """What a trivial model scores, under the names in `metrics`."""
    signatures: dict[str, str] = field(default_factory=dict)
    """How sacreBLEU computed each of its metrics."""
    confusion: dict[str, dict[str, int]] = field(default_factory=dict)
    """Of a classifier on the last split: for each true label, how often each label was predicted."""
    samples: list[dict[str, str]] = field(default_factory=list)
    """Outputs on validation examples: "input", "output" and, where there is one, "reference"."""
    synthetic: bool = False
    fingerprints: dict[str, str] = field(default_factory=dict)
    """Hashes of the "code", the "data" and the "tokenizer"."""
    resolved: dict[str, Any] = field(default_factory=dict)
    """What the `auto` settings came to."""
    versions: dict[str, str] = field(default_factory=dict)
    git_commit: str | None = None
    hardware: dict[str, Any] = field(default_factory=dict)
