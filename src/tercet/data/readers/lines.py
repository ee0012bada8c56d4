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
from tercet.data.readers.sources import READABLE, UnknownLayoutError, open_bytes
from tercet.errors import InputError
from tercet.text.tokenizer import composed

MAX_LINE_CHARACTERS = 2**24
MAX_WHOLE_BYTES = 2**30

_HEAD_BYTES = 2**20
_PIPE_BYTES = 2**12
_UNICODE = ["utf_8", "utf_16", "utf_32"]
_RIVALS = ["cp1252", "cp932"]  # Text in these can pass for CP949. They decode nearly anything, so must be declared.
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")

# A decoder works ahead of the line being read. Marking bad bytes, instead of raising, lets us name their line.
codecs.register_error("tercet.mark", lambda error: ("\udc80", error.end))


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield NFC lines without their ends. Only the file's own line end splits: not U+2028, nor a stray CR."""
    with open_bytes(path) as file:
        yield from stream_lines(file, str(path), encoding)


def read_pieces(path: Path, encoding: str | None = None, any_length: bool = True) -> Iterator[str]:
    """Lines with their ends, not yet composed. If they may have `any_length`, a long one comes in pieces."""
    with open_bytes(path) as file:
        yield from _decoded(file, str(path), encoding, in_pieces=any_length)


def read_text(path: Path, encoding: str | None = None) -> str:
    """All of a file at once, however long its lines, and not yet composed."""
    whole = io.StringIO(newline="")
    size = path.stat().st_size
    for piece in read_pieces(path, encoding):
        whole.write(piece)
        if max(size, whole.tell()) > MAX_WHOLE_BYTES:
            raise InputError(
                f"{path} would be read whole, and is over {MAX_WHOLE_BYTES:,} bytes. "
                "Split it into several files, or write one JSON object on each line."
            )
    return whole.getvalue()


def stream_lines(stream: Any, name: str, encoding: str | None = None) -> Iterator[str]:
    """The lines of a binary stream, each as soon as it has arrived."""
    return (composed(line.strip("\r\n")) for line in _decoded(stream, name, encoding))


def _decoded(stream: Any, name: str, declared: str | None, in_pieces: bool = False) -> Iterator[str]:
    buffered = io.BufferedReader(stream, _HEAD_BYTES)
    encoding = _encoding_of(buffered.peek(), declared and validate(Encoding, declared, "encoding"))
    head = buffered.peek().decode(encoding, "replace")
    end = "\r" if re.fullmatch("[^\n]*\r[^\n]+\n*|[^\n]*\r", head) else "\n"
    text = io.TextIOWrapper(buffered, encoding, "tercet.mark", end)
    for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), ""), start=1):
        if len(line) > MAX_LINE_CHARACTERS and not (in_pieces or line.endswith(end)):
            raise InputError(f"{name}, line {number:,}, is over {MAX_LINE_CHARACTERS:,} characters. Split it up.")
        if _NOT_TEXT.search(line):
            if number == 1 and len(set(re.findall("[\x01-\x08]", head))) > 5:
                raise UnknownLayoutError(f"{name} is a binary file, of no format that Tercet knows. {READABLE}")
            fault = "has a NUL character. Remove it" if "\0" in line else f"is not {encoding} text. Save it as UTF-8"
            raise InputError(
                f"{name}, line {number:,}, {fault}, or name the file's encoding with data.encoding (for stdin, "
                "--encoding): cp949 for Korean Windows, cp1252 for Western, utf-16-le for UTF-16 without its mark."
            )
        if line.endswith(end) or line.strip("\n"):
            yield line.removeprefix("\ufeff")  # Joined files have a byte-order mark at each seam.


def _encoding_of(head: bytes, declared: str | None) -> str:
    """Unicode competes with `declared`, so that one setting serves unlike files. No text is UTF-8 by chance."""
    if len(head) >= _PIPE_BYTES:  # It may end inside a character, as it cannot after a space at a multiple of four.
        head = head[: next(end for end in range(len(head) // 4 * 4, -1, -4) if head[end - 1 : end] <= b" ")]
    candidates = ["ascii", *_UNICODE, *([declared] if declared else ["cp949", *_RIVALS])]
    matches = from_bytes(head, cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False)
    found = min((match.encoding for match in matches), key=lambda name: name != "utf_8", default="")
    return codecs.lookup(found if found in (*_UNICODE, "cp949") else declared or "utf-8").name
