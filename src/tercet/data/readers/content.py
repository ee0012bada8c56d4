"""What the names and cells of a table say: what each column holds, and which row is its header."""

import heapq
import re
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from tercet.text.tokenizer import composed

Kind = Literal["text", "category", "constant", "number", "list", "file", "id", "date", "url", "empty"]

_MOST_TITLE_ROWS = 4
_N_PROBED = 200

NUMBER = re.compile(r"[-+]?(\d+([.,]\d+)*|\.\d+)([eE][-+]?\d+)?")
DATE = re.compile(
    r"(\d{4}[-/.] ?\d\d?[-/.] ?\d\d?\.?|\d\d?[-/.]\d\d?[-/.]\d{2,4})([T ,]+\d\d?:\d\d[\w:.+ -]{0,16})?"
    r"|\d\d?:\d\d[\d:.,]*|(\w{3},? )?(\w{3} \d\d?|\d\d? \w{3} \d{4}) \d\d:\d\d:\d\d[\w+ -]{0,12}"
)
URL = re.compile(r"(\w+://|www\.)\S+|<urn:\S+|CC-BY .*Attribution.*|[\w.+-]+@[\w-]+\.\S+")  # Or Tatoeba's credit.
FILE = re.compile(r".+\.(png|jpe?g|bmp|gif|tiff?|webp|wav|flac|ogg|opus|mp3|aiff?)(#\d+)?", re.IGNORECASE)
BOOKKEEPING = re.compile(
    r"#|_?id|idx|index|[gu]?uid|no\.?|번호|unnamed: \d+|__index_level_\d+__|.+[_. ]id"
    r"|url|link|split|date|time(stamp)?|\w+_at"
)

LANGUAGES = {
    name: names.split()[0]
    for names in (
        "en eng english 영어",
        "ko kr kor korean 한국어",
        "de deu ger german",
        "fr fra french",
        "es spa spanish",
        "pt por portuguese",
        "it ita italian",
        "nl nld dutch",
        "ru rus russian",
        "ja jp jpn japanese 일본어",
        "zh cn zho chinese 중국어",
        "vi vie vietnamese",
        "ar ara arabic",
        "tr tur turkish",
        "hi hin hindi",
        "th tha thai",
    )
    for name in names.split()
}
_LONG_WORDS = "source|target|text|sentence|translation|original|input|output|question|answer|label|원문|번역문?|문장"
_WORDS = "|".join([*(name for name in LANGUAGES if name not in ("it", "hi")), _LONG_WORDS])  # Phrase books begin so.
_HEADER_WORD = re.compile(
    rf"({_WORDS}|src|tgt|trg|id)([-_ ]?\d|[-_]\w+|(\W+({_WORDS}|word|phrase|\w\w\))s?)+\)?)?|[qa]([-_ ]?\d|[-_]\w+)?"
)
_NAME = re.compile(r"[^\s\d]\S*( \S+){0,2}(?<![.!?。…])")
_PATTERNS: dict[Kind, re.Pattern[str]] = {"url": URL, "date": DATE, "file": FILE}
_LIST = re.compile(r"\[(['\"{\[\d].*)?\]", re.DOTALL)
_SERIAL = re.compile(r"^(column \d+)?$|(id|no|nr|num|number|key|row|line|번호?)$")  # Prices are all different too.
_CODE = re.compile(r"(?=.*\d)[\w#:/.-]+", re.ASCII)


def folded(name: str) -> str:
    """Names of columns match whatever their case."""
    return composed(name).strip().casefold()


def last_name(name: str) -> str:
    """A nested field, such as `translation.en`, also answers to its last name."""
    return folded(name).rpartition(".")[2]


def language_of(name: str) -> str:
    """The same for en, EN-US, eng_Latn and English. Any other name stands for itself."""
    first = re.split(r"[-_ ]", last_name(name))[0]
    return LANGUAGES.get(first, first if re.fullmatch(r"[a-z]{2}-[a-z]{2,4}", last_name(name)) else last_name(name))


class Content(NamedTuple):
    kind: Kind
    words: float = 0
    size: float = 0
    """In an average cell: its words, and the bytes of its letters, which compare between scripts."""
    repeats: bool = False


def content_of(name: str, cells: Sequence[str]) -> Content:
    """Judged in a way that the order of the cells cannot change."""
    counts = Counter(filter(None, map(str.strip, cells)))
    if counts.total() <= len(cells) / 100:
        return Content("empty")
    probed = heapq.nsmallest(_N_PROBED, counts, key=lambda cell: zlib.crc32(cell.encode(errors="replace")))
    words = fmean(len(cell[:1000].split()) for cell in probed)
    size = fmean(len("".join(filter(str.isalpha, cell[:1000])).encode()) for cell in probed)
    kind = _kind(last_name(name), probed, len(counts), counts.total(), words)
    return Content(kind, words, size, repeats=2 * len(counts) <= counts.total())


def _kind(name: str, probed: list[str], n_distinct: int, n_cells: int, words: float) -> Kind:
    def mostly(pattern: re.Pattern[str]) -> bool:
        return sum(pattern.fullmatch(cell[:1000]) is not None for cell in probed) >= 0.8 * len(probed)

    for kind, pattern in _PATTERNS.items():
        if mostly(pattern):
            return kind
    if all(map(_LIST.fullmatch, probed)):
        return "list"
    if BOOKKEEPING.fullmatch(name) and words < 1.5 and (name != "id" or mostly(_CODE)):  # id is also Indonesian.
        return "id"
    if n_distinct == 1 and n_cells > 2:
        return "constant"
    unique = n_cells > 2 and n_distinct > 0.95 * n_cells
    if mostly(NUMBER):
        return "id" if unique and all(map(str.isdecimal, probed)) and _SERIAL.search(name) else "number"
    if unique and mostly(_CODE):
        return "id"
    few = n_distinct < n_cells < 10 or (2 * n_distinct <= n_cells and n_distinct <= max(20, n_cells / 20))
    terse = words < 3 and fmean(map(len, probed)) < 40 and not any(cell[-1] in ".!?。" for cell in probed)
    return "category" if few and terse else "text"


def find_header(
    rows: Sequence[list[str]], asked: Collection[str], usual: str, n_columns: int, alone: bool
) -> int | None:
    """The index of the row that surely names the columns, if one of the first does.

    `usual` is a pattern of the task's names. `alone` says that one of them is enough: not so among pairs of words.
    """
    for index, cells in enumerate(rows[: _MOST_TITLE_ROWS + 1]):
        names = {folded(cell) for cell in cells} - {""}
        if asked and names >= set(asked):
            return index
        below = [Counter(folded(row[at]) for row in rows[index + 1 :] if at < len(row)) for at in range(len(cells))]
        strangers = [pair for pair in zip(map(folded, cells), below, strict=True) if pair[0] not in pair[1]]
        known = [name for name in names if _HEADER_WORD.fullmatch(name) or re.fullmatch(usual, last_name(name))]
        widest = max(map(n_filled, rows[index:]))
        if len(names) < n_columns or (len(names) == 1 < widest and cells[0].strip() and not known):
            continue  # A title.
        if len(known) >= min(2, len(names)) and (strangers or len(names) > 1):
            return index
        if any(n_filled(row) >= len(names) for row in rows[:index]):
            continue  # What stands above is no title, and so takes more than the signs below to be dropped.
        named = any(name in asked or (alone and re.fullmatch(usual, last_name(name))) for name, _ in strangers)
        numbered = [cell for cell in cells if cell] == [str(at) for at in range(len(names))] and len(names) > 1
        terse = all(len(name.split()) < 3 and not name.endswith(("?", "!")) for name in names)
        apart = terse and any(_stands_apart(name, column) for name, column in strangers)
        counts_on = all(cell.isdecimal() for column in below for cell in column)  # Then 0 and 1 are data like the rest.
        if named or apart or (numbered and not counts_on) or (known and may_be_header(cells, rows[index + 1 :])):
            return index
    return None


def _stands_apart(name: str, column: Counter[str]) -> bool:
    """As a word does above labels that all repeat, above numbers, dates, links or files, or above another script."""
    cells = [cell for cell in column if cell]
    if not cells or NUMBER.fullmatch(name):
        return False
    if any(all(map(kind.fullmatch, cells)) and not kind.fullmatch(name) for kind in (NUMBER, DATE, URL, FILE)):
        return True
    other_script = len(cells) >= 10 and not any(re.match("[a-z]", cell) for cell in cells)
    sentences = sum(len(cell.split()) > 2 for cell in cells) > 0.9 * len(cells)
    return min(column.values()) >= 5 or bool(other_script and sentences and re.fullmatch(r"[a-z_]{3,}\d?", name))


def may_be_header(first: list[str], below: Sequence[list[str]]) -> bool:
    """Whether a row could be all names, as hardly any below it could."""

    def is_names(cells: list[str]) -> bool:
        return all(_NAME.fullmatch(cell.strip()) for cell in cells if cell.strip())

    if len(below) < 5 or not is_names(first) or sum(map(is_names, below)) > len(below) / 20:
        return False
    columns = [(cell, [row[at] for row in below if at < len(row)]) for at, cell in enumerate(first) if cell.strip()]
    recurs = any(cell in column for cell, column in columns)
    # Hello and 안녕 above English and Korean are a pair like the others.
    in_step = all(cell.isascii() == (2 * sum(map(str.isascii, column)) > len(column)) for cell, column in columns)
    return not recurs and not (in_step and len({cell.isascii() for cell, _ in columns}) > 1)


def n_filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
