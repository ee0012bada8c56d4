"""Labelled texts: a table, lines that begin or end with their label, aligned files, or a folder for each label."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path

from tercet.data.doubt import doubt
from tercet.data.layouts import Record
from tercet.data.readers.columns import TEXT_KINDS, Opened, Picked, Reading, Role, open_table, read_tables
from tercet.data.readers.content import content_of, folded
from tercet.data.readers.formats.delimited import regularity
from tercet.data.readers.lines import read_lines
from tercet.data.readers.pairs import aligned_lines, side_of
from tercet.data.readers.sources import UnknownLayoutError, shown
from tercet.data.readers.tables import Objects, Sheet, Source, TextFile, listed_objects

_COUPLES = (
    ("(sentence|text|question)_?[1a]|#1 string", "(sentence|text|question)_?[2b]|#2 string"),
    ("premise|claim", "hypothesis|evidence"),
    ("question", "sentence|passage"),
    ("instruction", "input"),
)
SECOND = Role("second text", "pair", kinds=(), couples=_COUPLES)
_TEXT = Role(
    "text",
    "source",
    (
        "text|image|텍스트",
        "sentence|review|document|content|utterance|comment(_text|s)?|tweet|body|message|문장|리뷰|내용",
        "file(_?name)?|path",
    ),
    ({"text", "file"}, TEXT_KINDS[-1]),
    "longest",
)
_LABEL = Role(
    "label",
    "target",
    (
        "(gold_)?labels?|레이블|라벨",
        "category|class|intent|sentiment|target|topic|emotion|polarity|분류|범주|감정",
        r"(\w+_)?score|stars?|rating|similarity|quality|is_duplicate|(label|class)[_ ]?(id|index|name)|평점",
    ),
    ({"category", "number"}, {"list"}, {"text"}, {"constant"}),
    lists=True,
    is_label=True,
)
_ROLES = (_TEXT, SECOND, _LABEL)
_FASTTEXT = re.compile(r"(?<!\S)__label__(\S+)")


def open_labelled(sources: Sequence[Source], reading: Reading) -> Opened:
    cut = _aligned(sources, reading) or [_cut(source, reading) for source in sources]
    picks, columns = read_tables([open_table(source, _ROLES, reading) for source in cut], _ROLES, reading)
    return Opened([partial(_records, picked) for picked in picks], columns)


def label_folders(root: Path, files: Sequence[Path], reading: Reading) -> Objects | None:
    """Each file is a text, labelled by its folder in `root` or, if there are none, by `root` itself."""
    inner = [file for file in files if file.parent != root]
    texts = inner if 2 * len(inner) > len(files) else files
    if not root.is_dir() or any(file.suffix.lower() not in ("", ".txt") for file in texts):
        return None
    head = TextFile(texts[0], reading.config.encoding).head()
    if _FASTTEXT.search("".join(head[:1])) or (len(head) > 4 and (regularity(head, "\t") == 1 or _are_labelled(head))):
        return None
    records = (
        {
            "label": file.relative_to(root).parts[0] if texts is inner else root.absolute().name,
            "text": "\n".join(read_lines(file, reading.config.encoding)),
        }
        for file in texts
    )
    return listed_objects(shown(root), "file", records)


def _aligned(sources: Sequence[Source], reading: Reading) -> list[Source]:
    """A file of texts and one of their labels, in either order."""
    files = [file for file in sources if isinstance(file, TextFile) and file.form == "text" and file.head(1)]
    if not len(sources) == len(files) == 2 or any(regularity(file.head(), "\t") == 1 for file in files):
        return []
    is_text = [content_of("", file.head()).kind == "text" for file in files]
    if is_text[0] == is_text[1]:
        return []
    labels, texts = (side_of(file, reading) for file in (files[::-1] if is_text[0] else files))
    rows = [{"label": label, "text": text} for label, text in aligned_lines(labels, texts) if (label + text).strip()]
    if reading.config.header == "auto" and re.fullmatch(_LABEL.names[0], folded(rows[0]["label"])):
        del rows[0]
    return [listed_objects(f"{texts.origin} with {labels.origin}", "line", rows)]


def _cut(source: Source, reading: Reading) -> Source:
    """Lines that begin or end with their label are cut there. A file of cells is left as it is."""
    if not isinstance(source, TextFile) or source.form != "text" or not source.head(1):
        return source
    head = [line.strip() for line in source.head()]
    n_marked = len(_FASTTEXT.findall(head[0]))
    if n_marked < 2 and ("\t" in head[0] or regularity(head, "\t") >= 0.9):
        return source
    openers = {line.split()[0] for line in head}
    if n_marked or (all(map(str.isdecimal, openers)) and 1 < len(openers) <= len(head) / 2):
        return _label_first(source, reading)
    for separator, last in product(";|,", (True, False)):
        split = partial(str.rsplit if last else str.split, sep=separator, maxsplit=1)  # The text may hold it too.
        rows = [cells for line in head if len(cells := split(line.rstrip(separator))) == 2]
        # In a sentence, a space follows a comma. "1 fine , really" is no text with the label "really".
        bare = [row[last] for row in rows if re.fullmatch(r"\S+" if separator == "," else r"\s*\S+\s*", row[last])]
        if len(bare) >= 0.8 * len(head) and len(set(bare)) <= max(2, len(head) / 2):
            quoted = any(row[not last].startswith('"') and row[not last].endswith('"') for row in rows)
            if quoted or all(line.count(separator) > 1 for line in head):
                return source
            cut = enumerate(map(split, source.lines()), start=1)
            return Sheet(source.origin, partial(iter, [row for row in cut if "".join(row[1]).strip(separator + " ")]))
    return source if len(head) > 4 and regularity(head, ";") >= 0.9 else _label_first(source, reading)


def _are_labelled(lines: list[str]) -> bool:
    """Labels recur, and do not begin a sentence as "The" does."""
    starts = [line.split(maxsplit=1) for line in lines]
    n_rare = sum(count == 1 for count in Counter(start[0] for start in starts).values())
    words = {word for start in starts for word in start[-1].split()}
    opening = [
        first for first, *rest in starts if first.istitle() and first.lower() in words and "".join(rest)[:1].islower()
    ]
    return any(map(_FASTTEXT.search, lines)) or (n_rare <= max(2, len(lines) / 20) and len(opening) <= len(lines) / 3)


def _label_first(file: TextFile, reading: Reading) -> Objects:
    """Or, as fastText has it, with any number of labels anywhere in the line."""
    several = any(len(_FASTTEXT.findall(line)) > 1 for line in file.lines())
    records = []
    for number, line in enumerate(file.lines(), start=1):
        if (labels := _FASTTEXT.findall(line)) or (several and line.strip()):
            records.append({"label": labels if several else labels[0], "text": _FASTTEXT.sub("", line)})
        elif len(parts := line.split(maxsplit=1)) == 2:
            records.append({"label": parts[0], "text": parts[1]})
        elif parts:
            raise UnknownLayoutError(
                f"{file.origin}, line {number:,}, is not a label, a space and a text. "
                "Write it so, or name a table .csv, .tsv or .jsonl."
            )
    if not (reading.columns or reading.asked or _are_labelled(file.head())):
        readings = {"data.target=1": "the first word is the label", "data.train=[TEXTS,LABELS]": "a file has them"}
        starts = (line.split(maxsplit=1) for line in file.head())
        raise doubt(f"The first words of the lines of {file.origin} may not be labels:", starts, readings)
    return listed_objects(file.origin, "example", records[reading.config.header is True :])


def _records(picked: Picked) -> Iterator[Record]:
    for row in picked.read():
        *texts, label = map(str.strip, row if "target" in picked.keys else (*row, ""))
        yield label.removeprefix("__label__"), *texts
