"""What a held-out split shares with training, and what was done about it."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Overlap:
    unit: str
    """What is counted: "examples", or the "sentences" of running text."""
    scored: int
    dropped: int = 0
    """Left out of training, since the split has them."""
    left_out: int = 0
    """Left out of the split, since the model or an ancestor trained on them, or another drawn split has them."""
    kept: int = 0
    """Scored, though they were trained on."""
    training_score: bool = False
    """The split is the training data."""

    def notes(self, split: str) -> list[str]:
        if self.training_score:
            return [f"The {split} split is the training data, so its scores are training scores."]
        found = []
        if self.dropped:
            found.append(f"{self.dropped:,} training {self.unit} are also in the {split} split: left out of training.")
        if self.left_out:
            found.append(
                f"{self.left_out:,} of {self.left_out + self.scored:,} {split} {self.unit} were trained on, or are "
                "also in another split: left out of the score."
            )
        if self.kept:
            found.append(
                f"{self.kept:,} of {self.scored:,} {split} {self.unit} are in the model's training data, and are "
                "scored all the same, since data.overlap=keep."
            )
        return found
