"""Labelled texts: a table, lines that begin or end with their label, or a folder of texts for each label."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice, product
from pathlib import Path

from tercet.console import notice_once
from tercet.data.labels import as_labels, label_key
from tercet.data.layouts import Reader, Record
from tercet.data.readers.columns import TEXT_KINDS, ColumnRule, Role, Source
from tercet.data.readers.formats.arrow import NO_CLASS
from tercet.data.readers.formats.delimited import Row, regularity
from tercet.data.readers.lines import read_lines
from tercet.data.readers.sources import shown
from tercet.data.readers.tables import HEADER_SAMPLE, Table
from tercet.errors import InputError

COUPLES = (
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
)
SECOND = Role("second text", "pair", kinds=())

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
    "refuse",
    lists=True,
)
_FASTTEXT = re.compile(r"(?<!\S)__label__(\S+)")
_PLACEHOLDERS = {"", "-1", "-1.0", "?", "-", "none", "null", "nan", "n/a", "unknown", "hidden"}


def open_labelled(sources: Sequence[Source], rule: ColumnRule) -> list[Reader]:
    rule.roles, rule.couples = (_TEXT, SECOND, _LABEL), COUPLES
    opened = [_open(source, rule) for source in sources]
    rule.choose([one for one in opened if isinstance(one, Table)])
    return [partial(_read, one, rule, rule.split) for one in map(partial(_rows, rule), opened)]


def open_label_folders(root: Path, files: Sequence[Path], rule: ColumnRule) -> Reader:
    """Each file is one text, and the name of its folder is its label."""
    lines = partial(read_lines, encoding=rule.config.encoding)
    rows = [("\n".join(lines(file)), file.relative_to(root).parts[0]) for file in files]
    rule.announce(shown(root), ["each file as a text", "the name of its folder as the label"], rows[0])
    return partial(_read, (shown(root), lambda: rows), rule, rule.split)


def settle_labels(splits: dict[str, list[list[Record]]], rule: ColumnRule) -> list[Record]:
    """Spell each label one way in all splits. Take out a test split without labels, and give its inputs."""
    found = {split: {record[0] for part in parts for record in part} for split, parts in splits.items()}
    taught, hidden, unlabelled = set(map(label_key, found.get("train", ()))), found.get("test", set()), []
    if len(hidden) == 1 and {label.lower() for label in hidden} <= _PLACEHOLDERS - taught:
        unlabelled = [record[1:] for part in splits.pop("test") for record in part]
        del found["test"]
    elif "" in hidden and not _may_be_empty(hidden | taught):
        records = enumerate((record for part in splits["test"] for record in part), start=1)
        raise _no_label("The test split", *next((number, record[1]) for number, record in records if not record[0]))
    spellings = Counter(map(label_key, set().union(*found.values())))
    if merged := sorted(key for key, count in spellings.items() if count > 1):
        notice_once(f"Labels such as {merged[0]} and {merged[0]}.0 are read as one.")
        for part in (part for parts in splits.values() for part in parts):
            part[:] = [(key if (key := label_key(label)) in merged else label, *texts) for label, *texts in part]
    return unlabelled


def _open(source: Source, rule: ColumnRule) -> Source:
    """A file of lines that begin with their label stays as it is."""
    if isinstance(source, Table) or rule.format_of(source) != "text":
        return rule.open(source)
    head = list(islice(filter(str.strip, read_lines(source, rule.config.encoding)), HEADER_SAMPLE))
    if not head or "\t" in head[0].strip():
        return source if not head or len(_FASTTEXT.findall(head[0])) > 1 else rule.open(source)
    openers = {line.split()[0] for line in head}
    if _FASTTEXT.search(head[0]) or (all(map(str.isdecimal, openers)) and 1 < len(openers) <= len(head) / 2):
        return source
    for separator, last in product(";|,", (True, False)):
        cells = [_split(line.strip().rstrip(separator), separator, last) for line in head]
        labels = [own[last] for own in cells if len(own) == 2]
        # In a sentence, a space follows a comma. "1 fine , really" is no text with the label "really".
        bare = [label for label in labels if len(label.split()) == 1 and (separator != "," or label == label.strip())]
        if len(bare) >= 0.8 * len(head) and len(set(bare)) <= max(2, len(head) / 2):
            quoted = any('"' in own[not last][:1] and own[not last].endswith('"') for own in cells if len(own) == 2)
            if quoted or all(line.count(separator) > 1 for line in head):
                return rule.open(source)
            return rule.grid(source, partial(_split_once, source, rule, separator, last))
    if len(head) > 4 and regularity(head, ";") >= 0.9:  # A table with further columns.
        return rule.open(source)
    return source


def _split(line: str, separator: str, last: bool) -> list[str]:
    """The text may hold the separator too."""
    return line.rsplit(separator, 1) if last else line.split(separator, 1)


def _split_once(path: Path, rule: ColumnRule, separator: str, last: bool) -> Iterator[Row]:
    lines = enumerate(read_lines(path, rule.config.encoding), start=1)
    return ((number, _split(line, separator, last)) for number, line in lines if line.replace(separator, "").strip())


def _rows(rule: ColumnRule, source: Source) -> tuple[str, Reader]:
    """Its name, and a reader of its texts, each with its label behind."""
    if isinstance(source, Table):
        keys, read = rule.read(source)
        return source.origin, read if "target" in keys else lambda: ((*row, "") for row in read())
    rows = _label_first(source, rule)
    rule.announce(
        shown(source), ["the first word of a line as the label", "the rest as the text"], next(iter(rows), ())[::-1]
    )
    if rule.config.source or rule.config.target:
        notice_once(f"Warning: {shown(source)} has no columns, so data.source and data.target do not apply to it.")
    return shown(source), lambda: rows


def _label_first(path: Path, rule: ColumnRule) -> list[Record]:
    """Or, as fastText has it, with any number of labels anywhere in the line."""
    lines = [(number, line) for number, line in enumerate(read_lines(path, rule.config.encoding), 1) if line.strip()]
    marked = [_FASTTEXT.findall(line) for _, line in lines]
    several = any(len(labels) > 1 for labels in marked)
    rows: list[Record] = []
    for (number, line), labels in zip(lines, marked, strict=True):
        if labels or several:
            rows.append(
                (_FASTTEXT.sub("", line).strip(), json.dumps(labels, ensure_ascii=False) if several else labels[0])
            )
        elif len(parts := line.split(maxsplit=1)) == 2:
            rows.append((parts[1], parts[0]))
        else:
            raise InputError(
                f"{shown(path)}, line {number:,}, is not a label, a space and a text. "
                "Write it so, or name a table .csv, .tsv or .jsonl."
            )
    return rows


def _read(source: tuple[str, Reader], rule: ColumnRule, split: str) -> list[Record]:
    origin, read = source
    records = [(row[-1].strip().removeprefix("__label__"), *map(str.strip, row[:-1])) for row in read()]
    labels = Counter(record[0] for record in records)
    if split == "test" and len(labels) == 1 and min(labels).lower() in _PLACEHOLDERS:
        return records  # Each gets its prediction, so that the rows stay in line.
    if "" in labels and split != "test" and not _may_be_empty(labels):
        raise _no_label(origin, *next((number, own[1]) for number, own in enumerate(records, start=1) if not own[0]))
    kept = [record for record in records if record[1] or any(record[2:])]
    if n_empty := len(records) - len(kept):
        notice_once(f"{n_empty:,} examples of {origin} have an empty text, and are left out.")
    if labels[NO_CLASS] and "entailment" in labels:  # SNLI's and MultiNLI's mark where annotators did not agree.
        notice_once(f"{labels[NO_CLASS]:,} examples of {origin} have {NO_CLASS} for a label, and are left out.")
        kept = [record for record in kept if record[0] != NO_CLASS]
    return kept


def _may_be_empty(labels: Iterable[str]) -> bool:
    """Where an example may have several labels, it may have none."""
    return any(len(as_labels(label)) > 1 for label in labels)


def _no_label(origin: str, number: int, text: str) -> InputError:
    return InputError(f"{origin} has no label for example {number:,}, {text[:40]!r}. Label it, or remove it.")
