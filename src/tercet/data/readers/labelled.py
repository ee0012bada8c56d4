"""Labelled texts: a table, lines that begin or end with their label, aligned files, or a folder for each label."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice, product
from pathlib import Path

from tercet.data.doubt import doubt
from tercet.data.layouts import Record
from tercet.data.readers.columns import TEXT_KINDS, Opened, Picked, Reading, Role, Source, open_table, read_tables
from tercet.data.readers.content import content_of, folded
from tercet.data.readers.formats.delimited import Row, regularity
from tercet.data.readers.lines import read_lines
from tercet.data.readers.pairs import Side, aligned_lines
from tercet.data.readers.sources import UnknownLayoutError, shown
from tercet.data.readers.tables import HEADER_SAMPLE, Objects, Sheet, format_of, listed_objects

SECOND = Role(
    "second text",
    "pair",
    kinds=(),
    couples=(
        ("sentence1", "sentence2"),
        ("sentence_1", "sentence_2"),
        ("sentence_a", "sentence_b"),
        ("premise", "hypothesis"),
        ("text_a", "text_b"),
        ("text1", "text2"),
        ("question1", "question2"),
        ("#1 string", "#2 string"),
        ("question", "sentence"),
        ("question", "passage"),
        ("instruction", "input"),
    ),
)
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
    opened = _aligned(sources, reading) or [_open(source, reading) for source in sources]
    starts = [line.split(maxsplit=1) for path in opened if isinstance(path, Path) for line in _head(path, reading)]
    tables = [
        _label_first(source, reading) if isinstance(source, Path) else open_table(source, _ROLES, reading)
        for source in opened
    ]
    if starts and not (reading.columns or reading.asked or _are_labelled(starts)):
        readings = {
            "data.target=1": "the first word is the label",
            "data.train=[TEXTS,LABELS]": "a second file has them",
        }
        raise doubt(f"The first words of the lines of {tables[0].origin} may not be labels:", starts, readings)
    picks, columns = read_tables(tables, _ROLES, reading)
    return Opened([partial(_records, picked) for picked in picks], columns)


def label_folders(root: Path, files: Sequence[Path], reading: Reading) -> Objects | None:
    """Each file is a text, labelled by its folder in `root` or, if there are none, by `root` itself."""
    inner = [file for file in files if file.parent != root]
    texts = inner if 2 * len(inner) > len(files) else files
    if not root.is_dir() or any(file.suffix not in ("", ".txt") for file in texts):
        return None
    head = _head(texts[0], reading)
    listed = len(head) > 4 and (regularity(head, "\t") == 1 or _are_labelled([line.split(None, 1) for line in head]))
    if listed or _FASTTEXT.search("".join(head[:1])):
        return None
    records = (
        {
            "label": file.relative_to(root).parts[0] if texts is inner else root.absolute().name,
            "text": "\n".join(read_lines(file, reading.config.encoding)),
        }
        for file in texts
    )
    return listed_objects(shown(root), "file", records)


def _head(path: Path, reading: Reading) -> list[str]:
    return list(islice(filter(str.strip, read_lines(path, reading.config.encoding)), HEADER_SAMPLE))


def _aligned(sources: Sequence[Source], reading: Reading) -> list[Source]:
    """A file of texts and one of their labels, in either order."""
    encoding = reading.config.encoding
    paths = [path for path in sources if isinstance(path, Path) and format_of(path, encoding) == "text"]
    if not len(sources) == len(paths) == 2:
        return []
    heads = [_head(path, reading) for path in paths]
    kinds = [content_of("", head).kind for head in heads]
    if kinds.count("text") != 1 or "empty" in kinds or any(regularity(head, "\t") == 1 for head in heads):
        return []
    labels, texts = paths[::-1] if kinds[0] == "text" else paths
    rows = list(aligned_lines(Side.of(labels, reading), Side.of(texts, reading)))
    if reading.config.header == "auto" and re.fullmatch("labels?|레이블|라벨", folded(rows[0][0])):
        del rows[0]
    origin = f"{shown(texts)} with {shown(labels)}"
    return [listed_objects(origin, "line", ({"label": label, "text": text} for label, text in rows))]


def _open(source: Source, reading: Reading) -> Source:
    """Only a file of lines that begin with their label stays a path."""
    as_table = partial(open_table, source, _ROLES, reading)
    if not isinstance(source, Path) or format_of(source, reading.config.encoding) != "text":
        return as_table()
    head = _head(source, reading)
    n_marked = len(_FASTTEXT.findall("".join(head[:1])))
    if n_marked < 2 and head and ("\t" in head[0].strip() or regularity(list(map(str.strip, head)), "\t") >= 0.9):
        return as_table()
    openers = {line.split()[0] for line in head}
    if n_marked or not head or (all(map(str.isdecimal, openers)) and 1 < len(openers) <= len(head) / 2):
        return source
    for separator, last in product(";|,", (True, False)):
        rows = [cells for line in head if len(cells := _split(line.strip().rstrip(separator), separator, last)) == 2]
        # In a sentence, a space follows a comma. "1 fine , really" is no text with the label "really".
        bare = [row[last] for row in rows if re.fullmatch(r"\S+" if separator == "," else r"\s*\S+\s*", row[last])]
        if len(bare) >= 0.8 * len(head) and len(set(bare)) <= max(2, len(head) / 2):
            quoted = any(row[not last].startswith('"') and row[not last].endswith('"') for row in rows)
            if quoted or all(line.count(separator) > 1 for line in head):
                return as_table()
            return Sheet(shown(source), partial(_split_once, source, reading, separator, last))
    return as_table() if len(head) > 4 and regularity(head, ";") >= 0.9 else source


def _split(line: str, separator: str, last: bool) -> list[str]:
    """The text may hold the separator too."""
    return line.rsplit(separator, 1) if last else line.split(separator, 1)


def _split_once(path: Path, reading: Reading, separator: str, last: bool) -> Iterator[Row]:
    lines = enumerate(read_lines(path, reading.config.encoding), start=1)
    return ((number, _split(line, separator, last)) for number, line in lines if line.replace(separator, "").strip())


def _are_labelled(starts: list[list[str]]) -> bool:
    """Labels recur, and do not begin a sentence as "The" does."""
    if any(_FASTTEXT.search(" ".join(start)) for start in starts):
        return True
    counts = Counter(start[0] for start in starts)
    words = {word for start in starts for word in start[-1].split()}
    n_rare = sum(count == 1 for count in counts.values())
    n_opening = sum(
        first.istitle() and first.lower() in words and "".join(rest)[:1].islower() for first, *rest in starts
    )
    return n_rare <= max(2, len(starts) / 20) and n_opening <= len(starts) / 3


def _label_first(path: Path, reading: Reading) -> Objects:
    """Or, as fastText has it, with any number of labels anywhere in the line."""
    lines = list(read_lines(path, reading.config.encoding))
    several = any(len(_FASTTEXT.findall(line)) > 1 for line in lines)
    records = []
    for number, line in enumerate(lines, start=1):
        if (labels := _FASTTEXT.findall(line)) or (several and line.strip()):
            records.append({"label": labels if several else labels[0], "text": _FASTTEXT.sub("", line)})
        elif len(parts := line.split(maxsplit=1)) == 2:
            records.append({"label": parts[0], "text": parts[1]})
        elif parts:
            raise UnknownLayoutError(
                f"{shown(path)}, line {number:,}, is not a label, a space and a text. "
                "Write it so, or name a table .csv, .tsv or .jsonl."
            )
    return listed_objects(shown(path), "example", records[reading.config.header is True :])


def _records(picked: Picked) -> Iterator[Record]:
    for row in picked.read():
        *texts, label = map(str.strip, row if "target" in picked.keys else (*row, ""))
        yield label.removeprefix("__label__"), *texts
