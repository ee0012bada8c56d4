"""Where running text is cut into the passages that are held out or trained on."""

from collections.abc import Iterable, Iterator

from tercet.config.schema import DataConfig
from tercet.data.layouts import Record
from tercet.migrations.splits import passages_by_position


def passages(lines: Iterable[str], config: DataConfig) -> Iterator[Record]:
    """Joined, they are the text again, each line with its newline."""
    return passages_by_position(lines)
