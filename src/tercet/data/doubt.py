"""The one rule for doubt: where a wrong guess would train on the wrong thing, show the data and ask."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, zip_longest

from rich.cells import cell_len, set_cell_size

from tercet.data.layouts import Layout
from tercet.errors import InputError

_BARE = re.compile(r"[a-zA-Z]\w*|\d+", re.ASCII)  # Hydra would take 2024_01 for the number 202401.
_EXAMPLES: dict[Layout, str] = {
    "pairs": '{"source": first, "target": second}',
    "labelled": '{"text": first, "label": second}',
    "tagged": '{"tokens": first.split(), "ner_tags": second.split()}',
    "questions": '{"context": first, "question": "Who?", "answers": [{"text": second, "answer_start": 0}]}',
    "dialogues": '{"question": first, "answer": second}',
    "labelled images": '{"image": first, "label": second}',
    "captions": '{"image": first, "caption": second}',
    "transcripts": '{"audio": first, "text": second}',
}


def doubt(question: str, rows: Iterable[Sequence[str]], readings: Mapping[str, str]) -> InputError:
    """The refusal to guess. `readings` has each setting that would settle it, and what that means."""

    def aligned(rows: Iterable[Sequence[str]], gap: str) -> str:
        columns = list(zip_longest(*rows, fillvalue=""))
        padded = [[set_cell_size(cell, max(map(cell_len, column))) for cell in column] for column in columns]
        return "\n".join(f"  {gap.join(row)}".rstrip() for row in zip(*padded, strict=True))

    preview = aligned(([shortened(" ".join(cell.split()), 24) for cell in row[:8]] for row in islice(rows, 4)), " | ")
    return InputError(f"{question}\n\n{preview}\n\nAdd the setting that fits:\n\n{aligned(readings.items(), '   ')}")


def reader_advice(layout: Layout) -> str:
    example = _EXAMPLES.get(layout, '{"text": second}')
    return f"""Any other layout takes a short function. Adapt this, save it as mine.py, and add data.reader=mine.read:

  def read(path):
      for line in path.read_text(encoding="utf-8").splitlines():
          first, second = line.split("|", 1)
          yield {example}"""


def setting(key: str, value: str | Sequence[str]) -> str:
    """As it can be pasted into a shell."""
    texts = [value] if isinstance(value, str) else value
    spelt = [text if _BARE.fullmatch(text) else json.dumps(text, ensure_ascii=False) for text in texts]
    return shlex.quote(f"{key}={spelt[0]}" if isinstance(value, str) else f"{key}=[{','.join(spelt)}]")


def shortened(text: str, length: int) -> str:
    return f"{text[:length]}…" if len(text) > length else text
