"""The shapes in which tasks read their data. A record is a tuple of strings, and its layout says what they are."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

Record = tuple[str, ...]
Reader = Callable[[], Iterable[Record]]

UNLEARNT = "\0"
"""In front of a turn that a model reads, but does not learn to say."""

Layout = Literal[
    "pairs",  # A source and its target.
    "passages",  # One stretch of running text.
    "documents",  # The sentences of a document.
    "labelled",  # A label, and one text or two.
    "labelled images",  # A label, and a path.
    "tagged",  # See `entities.Tagged`.
    "questions",  # See `questions.Question`.
    "dialogues",  # The turns, each with its role in front.
    "captions",  # A path, and a text.
    "transcripts",  # The same.
    "episodes",  # A path, the episode's number in that file, and the environment if it is known.
    "puzzles",  # What to generate. See `generated.Order`.
]


@dataclass(frozen=True)
class Traits:
    parts: str
    """What its splits are made of, in messages."""
    texts: tuple[int, int | None] | None = (0, None)
    """From which field up to which there is text to tokenise."""
    text_name: str = "texts"
    path: int | None = None
    """The field that names a file."""
    inputs: tuple[int, int | None] = (0, None)
    """From which field up to which a model is shown it. Records that agree in those are copies."""
    group: int | None = None
    """Records that agree in this field stay in one split, even if they are no copies."""
    streamed: bool = False
    """It can be of any size. Others are held in memory."""
    running: bool = False
    """It can be cut at any length."""
    written: bool = False
    """Its text is scored as a model writes it."""
    distinct: bool = False
    """Its texts should not repeat."""

    marked: bool = False
    """Its texts may begin with `UNLEARNT`."""

    def texts_of(self, record: Record) -> Record:
        if self.marked:
            return tuple(text.removeprefix(UNLEARNT) for text in record)
        return record[slice(*self.texts)] if self.texts else ("",)


LAYOUTS: dict[Layout, Traits] = {
    "pairs": Traits("pairs", text_name="sentences", inputs=(0, 1), streamed=True, written=True, distinct=True),
    "passages": Traits("passages", text_name="passages", streamed=True, running=True, written=True, distinct=True),
    "documents": Traits(
        "documents of several sentences (a blank line ends a document)",
        text_name="sentences",
        streamed=True,
        running=True,
        distinct=True,
    ),
    "labelled": Traits("examples", (1, None), inputs=(1, None), distinct=True),
    "labelled images": Traits("images", None, path=1, inputs=(1, 2)),
    "tagged": Traits("sentences", (0, 1), "sentences", inputs=(0, 1), distinct=True),
    "questions": Traits("passages", (0, 2), inputs=(0, 2), group=1),
    "dialogues": Traits("conversations", text_name="turns", marked=True),
    "captions": Traits("images", (1, None), path=0, inputs=(0, 1), written=True),
    "transcripts": Traits("recordings", (1, None), path=0, inputs=(0, 1), written=True),
    "episodes": Traits("episodes", None, path=0, inputs=(0, 1)),
    "puzzles": Traits("examples", None),
}
