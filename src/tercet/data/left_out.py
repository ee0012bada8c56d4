"""A count of what the readers leave out of a corpus."""

from collections import Counter


class LeftOut:
    def __init__(self) -> None:
        self._counts: dict[tuple[str, str, str], int] = {}
        self._included: dict[str, LeftOut] = {}

    def include(self, split: str, other: "LeftOut") -> None:
        """Count under `split` what another reading leaves out of its test split."""
        self._included[split] = other

    def add(self, split: str, origin: str, what: str, count: int) -> None:
        """A file that is read again counts once. `what` is stored with the run, so holds no text of the user's."""
        self._counts[split, origin, what] = count

    def by_split(self) -> dict[str, dict[str, int]]:
        """Complete once every split has been read to its end."""
        totals: dict[str, Counter[str]] = {}
        for (split, _, what), count in self._counts.items():
            if count:
                totals.setdefault(split, Counter())[what] += count
        for split, other in self._included.items():
            totals[split] = Counter(other.by_split().get("test"))
        return {split: dict(counts) for split, counts in totals.items() if counts}
