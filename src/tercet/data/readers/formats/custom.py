"""The records that the user's own function yields."""

import json
import traceback
from collections.abc import Iterator
from pathlib import Path

from tercet.config.source import import_name
from tercet.data.readers.formats.objects import DECODER, Entry
from tercet.errors import InputError


def custom_entries(reader: str, path: Path) -> Iterator[Entry]:
    read = import_name(reader, "data.reader")
    number = 0
    try:
        for number, record in enumerate(read(path), start=1):
            # Tuples, paths and NumPy's values become what a JSON file would hold.
            spelt = json.dumps(record, default=lambda value: getattr(value, "tolist", value.__str__)())
            yield number, DECODER.decode(spelt)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        place = next((f"line {frame.lineno} of {frame.filename}: " for frame in frames[1:2]), "")
        raise InputError(
            f"data.reader={reader} failed on {path}, at record {number or 1:,} or the next "
            f"({place}{type(error).__name__}: {error}). Mend the function or the file."
        ) from None
