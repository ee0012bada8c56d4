"""Which cells Tercet 0.1 read, for a run's hash alone. Nothing is read by these rules, and they never change.

A table of which the same cells are read keeps its hash, so that its runs are found again. Any other gets a new one.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from tercet.config.schema import DataConfig
from tercet.data.layouts import Layout
from tercet.data.readers.headers import folded, last_name
from tercet.data.readers.tables import Grid, Objects, Table

Rows = list[list[str]]
Fitness = Callable[[Sequence[str]], float]

_INDEX = r"|#|id|idx|index|no\.?|번호|unnamed: \d+|\w+[_.]id"
_HEADER = (
    r"(en|ko|kr|de|fr|es|pt|nl|ru|ja|jp|zh|cn|vi|ar|tr|eng|kor|deu|fra|english|korean|german|french|spanish|japanese"
    r"|chinese|source|target|src|tgt|trg|text|sentence|translation|input|output|question|answer|q|a|id|label"
    r"|영어|한국어|원문|번역문?|문장)([-_ ]?\d|[-_]\w+| text| sentence)?"
)
_NUMBER = r"[-+]?\d+([.,]\d+)?"
_COUPLES = (
    "sentence1 sentence2,premise hypothesis,text_a text_b,question1 question2,question sentence,instruction input"
)


def _letters(cells: Sequence[str]) -> int:
    return sum(sum(map(str.isalpha, cell)) for cell in cells)


def _files(cells: Sequence[str]) -> int:
    suffix = r"\.(png|jpe?g|bmp|gif|tiff?|webp|wav|flac|ogg|opus|mp3|aiff?)$"
    return sum(bool(re.search(suffix, cell.strip().lower())) for cell in cells)


_LABELLED: dict[str, tuple[str, Fitness]] = {
    "source": (
        r"text|sentence|review|document|content|utterance|image|file(_?name)?|path|문장|텍스트|리뷰|내용",
        _letters,
    ),
    "target": (
        r"(gold_)?labels?|category|class|intent|sentiment|target|topic|레이블|라벨|분류|범주|감정",
        lambda cells: -len(set(cells)) if len(set(cells)) > 1 else -1e9,
    ),
}
_DESCRIBED: dict[str, tuple[str, Fitness]] = {
    "source": (r"image|img|audio|wav|((image|audio|wav)_)?(file(_?name)?|(file)?path)|파일", _files),
    "target": ("caption|text|sentence|transcript(ion)?|description|설명|문장", _letters),
}
_DIALOGUES: dict[str, tuple[str, Fitness]] = {
    "source": ("q|question|prompt|instruction|input|user|query|질문", lambda cells: _letters(cells) > 0),
    "target": ("a|answer|response|completion|output|assistant|reply|답변", lambda cells: _letters(cells) > 0),
}
_ROLES = {"labelled": _LABELLED, "dialogues": _DIALOGUES, "captions": _DESCRIBED, "transcripts": _DESCRIBED}


def read_alike(table: Table, names: list[str], config: DataConfig, layout: Layout) -> bool:
    """Whether it read these columns of the table, from the same row on."""
    roles = _ROLES.get(layout.removesuffix(" images"))
    asked = [config.source, config.target][: 1 + (layout == "pairs")]
    if isinstance(table, Objects):
        titles = list(table.flat[0])
        rows = [[str(fields.get(title)) for title in titles] for fields in table.flat[: 2000 if roles else 1]]
        places = _by_role(roles, config, titles, rows) if roles else _by_place(asked, titles, rows)
        return [titles[at] for at in places] == names
    assert isinstance(table, Grid)
    rows = [cells for _, cells in table.head[: None if roles else 50]]
    [(width, _)] = Counter(map(len, rows)).most_common(1)
    header = _role_header(roles, config, rows, width) if roles else _plain_header(asked, rows)
    if header != table.header or table.repeats_header:
        return False
    if header is not None:
        width, rows, heading = width if roles else len(rows[header]), rows[header + 1 :], rows[header]
    titles = ["" if roles else "-"] * width if header is None else heading[:width]
    full = [row for row in rows if len(row) >= width]
    places = _by_role(roles, config, titles, full) if roles else _by_place(asked, titles, rows)
    return places == list(map(table.names.index, names))


def _known(titles: list[str]) -> dict[str, int]:
    numbers = {str(at + 1): at for at in range(len(titles))}
    return numbers | {spelt(title): at for spelt in (last_name, folded) for at, title in enumerate(titles) if title}


def _plain_header(asked: list[str | None], rows: Rows) -> int | None:
    wanted = {folded(name) for name in asked if name and not name.isdecimal()}
    for index, cells in enumerate(rows[:5]):
        names = set(map(folded, cells)) - {""}
        usual = sum(bool(re.fullmatch(_HEADER, name)) for name in names)
        if wanted <= names if wanted else len(names) >= len(asked) and usual >= min(2, len(names)):
            return index
    return None


def _by_place(asked: list[str | None], titles: list[str], rows: Rows) -> list[int]:
    chosen = [_known(titles).get(folded(name), 0) if name else None for name in asked]
    free = [at for at in range(len(titles)) if at not in chosen]
    numbers = [at for at in free if all(row[at].strip().isdecimal() for row in rows if at < len(row))]
    textual = [at for at in free if at not in numbers and not re.fullmatch(_INDEX, folded(titles[at]))]
    defaults = iter(textual if len(textual) >= chosen.count(None) else free)
    return [next(defaults, 0) if at is None else at for at in chosen] if titles else []


def _role_header(roles: dict[str, tuple[str, Fitness]], config: DataConfig, rows: Rows, width: int) -> int | None:
    asked = {folded(name) for name in (config.source, config.pair, config.target) if name and not name.isdecimal()}
    full = [(index, cells[:width]) for index, cells in enumerate(rows) if len(cells) >= width]
    usual = "|".join(pattern for pattern, _ in roles.values())
    for rank, (index, cells) in enumerate(full[:5]):
        below = [Counter(folded(row[at]) for _, row in full[rank + 1 :]) for at in range(width)]
        strangers = [(name, own) for name, own in zip(map(folded, cells), below, strict=True) if name not in own]
        if any(name in asked or re.fullmatch(usual, last_name(name)) for name, _ in strangers):
            return index
        numbered = [cell for cell in cells if cell] == [str(at) for at in range(sum(map(bool, cells)))]
        terse = all(len(cell.split()) < 3 for cell in cells)
        if rank == 0 and (numbered or (terse and any(_stood_apart(*stranger) for stranger in strangers))):
            return index
    return None


def _stood_apart(name: str, column: Counter[str]) -> bool:
    files = all(re.search(r"\.[a-z]\w{1,3}$", cell) for cell in column) and "." not in name
    numbers = all(re.fullmatch(_NUMBER, cell) for cell in column)
    return bool(column) and not re.fullmatch(_NUMBER, name) and (files or numbers or min(column.values()) >= 5)


def _by_role(roles: dict[str, tuple[str, Fitness]], config: DataConfig, titles: list[str], rows: Rows) -> list[int]:
    known, keys = _known(titles), ["source", *["pair"] * (roles is not _DESCRIBED), "target"]
    asked = {key: folded(name) for key in keys if (name := getattr(config, key))}
    for couple in map(str.split, _COUPLES.split(",")):
        if "pair" in keys and not asked.keys() & {"source", "pair"} and set(couple) <= known.keys():
            asked |= {"source": couple[0], "pair": couple[1]}
    if not set(asked.values()) <= known.keys() or len(titles) < 2:
        return []
    chosen = {key: known[name] for key, name in asked.items()}

    def free() -> list[int]:
        return [at for at in range(len(titles)) if at not in chosen.values()]

    for key, (usual, _) in roles.items():
        if key not in chosen and (found := [at for at in free() if re.fullmatch(usual, last_name(titles[at]))]):
            chosen[key] = found[0]
    for key, (_, fitness) in roles.items():
        if key not in chosen and free():
            chosen[key] = max((fitness([row[at] for row in rows]), -at) for at in free())[1] * -1
    return [chosen[key] for key in keys if key in chosen]
