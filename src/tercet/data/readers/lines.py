"""The lines of a text file, however it was saved."""

import codecs
import io
import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from tercet.config.schema import Encoding
from tercet.config.validation import validate
from tercet.data.readers.sources import READABLE, open_text
from tercet.errors import InputError
from tercet.text.tokenizer import composed

MAX_LINE_CHARACTERS = 2**24
MAX_WHOLE_BYTES = 2**30

_HEAD_BYTES = 2**20
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_CONTROLS = re.compile("[\x01-\x08]")

# A decoder works ahead of the line being read. Marking bad bytes, instead of raising, lets us name their line.
codecs.register_error("tercet.mark", lambda error: ("\udc80", error.end))


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield NFC lines without their ends. Only the file's own line end splits: not U+2028, nor a stray CR."""
    with open_text(path) as file:
        yield from stream_lines(file, str(path), encoding)


def read_pieces(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Lines with their ends, not yet composed. One that is too long comes in pieces."""
    with open_text(path) as file:
        yield from _decoded(file, str(path), encoding, in_pieces=True)


def read_head(path: Path, encoding: str | None = None) -> str:
    """Enough of the beginning to tell a format by."""
    with open_text(path) as file:
        head = file.read(_HEAD_BYTES // 16)
    return head.decode(_encoding_of(head, encoding), "replace").lstrip("\ufeff \t\r\n")


def read_text(path: Path, encoding: str | None = None) -> str:
    """All of a file at once, however long its lines, and not yet composed."""
    pieces, length, size = [], 0, path.stat().st_size
    for piece in read_pieces(path, encoding):
        pieces.append(piece)
        if max(size, length := length + len(piece)) > MAX_WHOLE_BYTES:
            raise InputError(
                f"{path} would be read whole, and is over {MAX_WHOLE_BYTES:,} bytes. "
                "Split it into several files, or write one JSON object on each line."
            )
    return "".join(pieces)


def stream_lines(stream: Any, name: str, encoding: str | None = None) -> Iterator[str]:
    """The lines of a binary stream, each as soon as it has arrived."""
    return (composed(line.strip("\r\n")) for line in _decoded(stream, name, encoding))


def _decoded(stream: Any, name: str, declared: str | None, in_pieces: bool = False) -> Iterator[str]:
    buffered = io.BufferedReader(stream, _HEAD_BYTES)
    head = buffered.peek()
    encoding = _encoding_of(head, declared and validate(Encoding, declared, "encoding"))
    end = "\r" if re.fullmatch("[^\n]*\r[^\n]+\n*|[^\n]*\r", head.decode(encoding, "replace")) else "\n"
    text, longest = io.TextIOWrapper(buffered, encoding, "tercet.mark", end), MAX_LINE_CHARACTERS + 1
    for number, line in enumerate(iter(partial(text.readline, longest), ""), start=1):
        if len(line) == longest and not (in_pieces or line.endswith(end)):
            raise InputError(f"{name}, line {number:,}, is over {MAX_LINE_CHARACTERS:,} characters. Split it up.")
        if _NOT_TEXT.search(line):
            if number == 1 and _CONTROLS.search(head.decode(encoding, "replace")):
                raise InputError(f"{name} is a binary file, of no format that Tercet knows. {READABLE}")
            raise InputError(
                f"{name}, line {number:,}, is not {encoding} text. Save it as UTF-8, or name its encoding with "
                "data.encoding (for stdin, --encoding): cp949 for Korean Windows, cp1252 for Western Windows."
            )
        if line.endswith(end) or line.strip("\n"):
            yield line.removeprefix("\ufeff")  # Joined files have a byte-order mark at each seam.


def _encoding_of(head: bytes, declared: str | None) -> str:
    """UTF-8 and a byte-order mark come before `declared`, so that one setting serves a pair of unlike files."""
    wide = b"\0" in head
    end, unit = max(0, head.rfind(b"\n")), 4 if head.startswith(b"\0\0") else 1 + wide
    sample = head[: end - end % unit] or head  # It must not end inside a character.
    # Western text can decode as CP949 too, so cp1252 competes. It decodes nearly anything, so it must be declared.
    candidates = ["utf_16", "utf_32", *(["utf_16_le", "utf_16_be"] if wide else ["utf_8", "cp949", "cp1252"])]
    matches = from_bytes(sample, cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False)
    certain = [one.encoding for one in matches if one.bom or (one.encoding == "utf_8" and not sample.isascii())]
    likely = [one.encoding for one in list(matches)[:1] if one.encoding != "cp1252" and (wide or not sample.isascii())]
    return codecs.lookup(next(filter(None, [*certain, declared, *likely, "utf-8"]))).name
