"""The lines of a text file, however it was saved."""

import codecs
import io
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes
from xopen import xopen

from tercet.config.schema import Encoding
from tercet.config.validation import validate
from tercet.errors import InputError
from tercet.text.tokenizer import composed

MAX_LINE_CHARACTERS = 2**24

_HEAD_BYTES = 2**20
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")

# A decoder works ahead of the line being read. Marking bad bytes, instead of raising, lets us name their line.
codecs.register_error("tercet.mark", lambda error: ("\udc80", error.end))


def require_file(path: Path) -> Path:
    if not path.is_file():
        fault = "is a folder" if path.is_dir() else "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {fault}. Give the path of a text file.")
    return path


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield NFC lines without their ends. Only the file's own line end splits: not U+2028, nor a stray CR."""
    with _open(path) as file:
        yield from stream_lines(file, str(path), encoding)


def read_text(path: Path, encoding: str | None = None) -> str:
    """All of a file at once, however long its lines, and not yet composed."""
    with _open(path) as file:
        return "".join(_decoded(file, str(path), encoding, longest=-1))


def stream_lines(stream: Any, name: str, encoding: str | None = None) -> Iterator[str]:
    """The lines of a binary stream, each as soon as it has arrived."""
    return (composed(line.strip("\r\n")) for line in _decoded(stream, name, encoding, MAX_LINE_CHARACTERS + 1))


def _decoded(stream: Any, name: str, declared: str | None, longest: int) -> Iterator[str]:
    buffered = io.BufferedReader(stream, _HEAD_BYTES)
    head = buffered.peek()
    encoding = _encoding_of(head, declared and validate(Encoding, declared, "encoding"))
    end = "\r" if re.fullmatch("[^\n]*\r[^\n]+\n*|[^\n]*\r", head.decode(encoding, "replace")) else "\n"
    text = io.TextIOWrapper(buffered, encoding, "tercet.mark", end)
    for number, line in enumerate(iter(partial(text.readline, longest), ""), start=1):
        if len(line) == longest and not line.endswith(end):
            raise InputError(f"{name}, line {number:,}, is over {MAX_LINE_CHARACTERS:,} characters. Split it up.")
        if _NOT_TEXT.search(line):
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


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    try:
        with require_file(path).open("rb") as file, xopen(file, "rb", threads=0) as unpacked:
            yield unpacked
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}). Check that it is whole and readable.") from None
