"""Records that name files, told apart by what the files hold and not by where they are."""

import hashlib
from pathlib import Path

from tercet.data.layouts import LAYOUTS, Layout, Reader, Record
from tercet.data.media.episodes import read_episodes
from tercet.files import cached_value, file_digest, files_digest


def by_content(read: Reader, layout: Layout) -> dict[Record, Record]:
    """For each record, the same with a digest in place of its path. Empty if the layout names no files."""
    if (field := LAYOUTS[layout].path) is None:
        return {}
    records = list(read())
    paths = sorted({Path(record[field]) for record in records})

    def compute() -> list[Record]:
        if layout == "episodes":  # A file holds many, so each counts by its own observations.
            return [
                (_digest(episode.observations.tobytes()), _digest(episode.actions.tobytes()), environment)
                for episode, (_, _, environment) in zip(read_episodes(records), records, strict=True)
            ]
        digests = {path: file_digest(path) for path in paths}
        return [(*record[:field], digests[Path(record[field])], *record[field + 1 :]) for record in records]

    return dict(
        zip(records, map(tuple, cached_value("contents", [records, files_digest(paths)], compute)), strict=True)
    )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
