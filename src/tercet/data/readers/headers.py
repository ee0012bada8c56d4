"""What the names of columns mean, and which row of a table holds them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from tercet.text.tokenizer import composed

MOST_TITLE_ROWS = 4

NUMBER = re.compile(r"[-+]?(\d+([.,]\d+)*|\.\d+)([eE][-+]?\d+)?")
DATE = re.compile(
    r"(\d{4}[-/.] ?\d\d?[-/.] ?\d\d?\.?|\d\d?[-/.]\d\d?[-/.]\d{2,4})([T ,]+\d\d?:\d\d[\w:.+ -]{0,16})?"
    r"|\d\d?:\d\d[\d:.,]*|(\w{3},? )?(\w{3} \d\d?|\d\d? \w{3} \d{4}) \d\d:\d\d:\d\d[\w+ -]{0,12}"
)
URL = re.compile(r"(\w+://|www\.)\S+|<urn:\S+|[\w.+-]+@[\w-]+\.\S+")
FILE = re.compile(r".+\.(png|jpe?g|bmp|gif|tiff?|webp|wav|flac|ogg|opus|mp3|aiff?)(#\d+)?", re.IGNORECASE)
BOOKKEEPING = re.compile(
    r"#|_?id|idx|index|[gu]?uid|no\.?|번호|unnamed: \d+|__index_level_\d+__|.+[_. ]id|url|link|date|time(stamp)?|\w+_at"
)

_LANGUAGES = {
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
_CODES = "|".join(name for name in _LANGUAGES if name not in ("it", "hi"))  # Those two begin many a phrase book.
_HEADER_WORD = re.compile(rf"({_CODES}|{_LONG_WORDS}|src|tgt|trg|q|a|id)([-_ ]?\d|[-_]\w+| text| sentence)?")
_SPELT_OUT = "|".join(name for name in _LANGUAGES if len(name) > 3 or not name.isascii())
_HEADER_PHRASE = re.compile(
    rf"({_SPELT_OUT}|{_LONG_WORDS})([\W_]+(words?|phrases?|{_SPELT_OUT}|{_LONG_WORDS}|\w\w)s?)*\)?"
)


def folded(name: str) -> str:
    """Names of columns match whatever their case."""
    return composed(name).strip().casefold()


def last_name(name: str) -> str:
    """A nested field, such as `translation.en`, also answers to its last name."""
    return folded(name).rpartition(".")[2]


def language_of(name: str) -> str:
    """The same for en, EN-US, eng_Latn and English. Any other name stands for itself."""
    first = re.split(r"[-_ ]", last_name(name))[0]
    return _LANGUAGES.get(first, first if re.fullmatch(r"[a-z]{2}-[a-z]{2,4}", last_name(name)) else last_name(name))


def find_header(
    rows: Sequence[list[str]], asked: Collection[str], usual: str, n_columns: int, alone: bool
) -> int | None:
    """The index of the row that names the columns, if one of the first does.

    `usual` is a pattern of the task's names. `alone` says that one of them is enough: not so among pairs of words.
    """
    for index, cells in enumerate(rows[: MOST_TITLE_ROWS + 1]):
        names = {folded(cell) for cell in cells} - {""}
        if asked and names >= set(asked):
            return index
        below = [Counter(folded(row[at]) for row in rows[index + 1 :] if at < len(row)) for at in range(len(cells))]
        strangers = [(name, own) for name, own in zip(map(folded, cells), below, strict=True) if name not in own]
        filled = max(len(list(filter(str.strip, row))) for row in rows[index:])
        known = [name for name in names if _HEADER_WORD.fullmatch(name) or re.fullmatch(usual, last_name(name))]
        if len(names) < n_columns or (len(names) == 1 < filled and cells[0].strip() and not known):
            continue  # A title.
        if len(known) >= min(2, len(names)) and (strangers or len(names) > 1):
            return index
        if any(len(list(filter(str.strip, row))) >= len(names) for row in rows[:index]):
            continue  # What stands above is no title, and so takes more than the signs below to be dropped.
        named = any(name in asked or (alone and re.fullmatch(usual, last_name(name))) for name, _ in strangers)
        numbered = [cell for cell in cells if cell] == [str(at) for at in range(len(names))] and len(names) > 1
        terse = all(len(name.split()) < 3 and not name.endswith(("?", "!")) for name in names)
        apart = terse and any(_stands_apart(name, own) for name, own in strangers)
        counts_on = all(name.isdecimal() for own in below for name in own)  # Then 0 and 1 are data like the rest.
        if named or apart or (numbered and not counts_on) or all(map(_HEADER_PHRASE.fullmatch, names)):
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
