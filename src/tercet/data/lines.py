"""The lines of a text file, however it was saved."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from tercet.config.schema import Encoding
from tercet.config.validation import validate
from tercet.errors import InputError
from tercet.text.tokenizer import composed

MAX_LINE_CHARACTERS = 2**24

_CHUNK_BYTES = 2**20
_BYTE_ORDER_MARKS = {  # UTF-32's come first, since one of them begins with UTF-16's.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")

# A decoder works ahead of the line being read. Marking bad bytes, instead of raising, lets us name their line.
codecs.register_error("tercet.mark", lambda error: ("\udc80", cast(UnicodeDecodeError, error).end))


def require_file(path: Path) -> Path:
    if not path.is_file():
        fault = "is a folder" if path.is_dir() else "is not a regular file" if path.exists() else "does not exist"
        raise InputError(f"{path} {fault}. Give the path of a text file.")
    return path


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yield NFC lines without their ends. Only the file's own line end splits: not U+2028, nor a stray CR."""
    with _open(path) as file:
        for block in stream_lines(file, str(path), encoding):
            yield from block


def read_text(path: Path, encoding: str | None = None) -> str:
    """All of a file at once, however long its lines, and not yet composed."""
    with _open(path) as file:
        content = file.read()
    encoding = _choose_encoding(content[:_CHUNK_BYTES], encoding)
    text = content.decode(encoding, "tercet.mark").removeprefix("\ufeff")
    if bad := _NOT_TEXT.search(text):
        _require_text(bad[0], str(path), text.count("\n", 0, bad.start()) + 1, encoding)
    return text


def stream_lines(stream: Any, name: str, encoding: str | None = None) -> Iterator[list[str]]:
    """Yield the lines of a binary stream as they arrive: many at a time from a file, and one from a keyboard."""
    chunk = stream.read(_CHUNK_BYTES) if stream.seekable() and not stream.isatty() else stream.read1(_CHUNK_BYTES)
    encoding = _choose_encoding(chunk, encoding)
    decoder = codecs.getincrementaldecoder(encoding)("tercet.mark")
    text = decoder.decode(chunk)
    end = "\r" if "\r" in text and "\n" not in text.rstrip("\n") and text.count("\r") > text.count("\r\n") else "\n"
    n_read = 0
    while text or chunk:
        *lines, text = text.split(end)
        if not chunk and text.strip("\n"):  # The last line lacks its end.
            lines.append(text)
        for number, line in enumerate([*lines, text], start=n_read + 1):
            _require_text(line, name, number, encoding)
        n_read += len(lines)
        if lines:  # Joined files have a byte-order mark at each seam.
            yield [composed(line.strip("\r\n").removeprefix("\ufeff")) for line in lines]
        if not chunk:
            return
        chunk = stream.read1(_CHUNK_BYTES)
        text += decoder.decode(chunk, final=not chunk)


def _require_text(line: str, name: str, number: int, encoding: str) -> None:
    if len(line) > MAX_LINE_CHARACTERS:
        raise InputError(f"{name}, line {number:,}, is over {MAX_LINE_CHARACTERS:,} characters. Split it up.")
    if _NOT_TEXT.search(line):
        raise InputError(
            f"{name}, line {number:,}, is not {encoding} text. Save it as UTF-8, or name its encoding with "
            "data.encoding (for stdin, --encoding): cp949 for Korean Windows, cp1252 for Western Windows."
        )


@contextmanager
def _open(path: Path) -> Iterator[BinaryIO]:
    try:
        with require_file(path).open("rb") as file:
            zipped = file.peek(2).startswith(b"\x1f\x8b")
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file) if zipped else file)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read ({error}). Check that it is whole and readable.") from None


def _choose_encoding(head: bytes, declared: str | None) -> str:
    """What the bytes prove comes before `declared`, so that one setting serves a pair of differently saved files."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    if not head.isascii() and b"\0" not in head and _decode(head, "utf-8"):
        return "utf-8"
    if declared:
        return validate(Encoding, declared, "encoding")
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) // 20, 4 * min(even, odd)):  # The upper halves of spaces and Latin letters.
        return "utf-16-be" if even > odd else "utf-16-le"
    return "cp949" if _is_korean(_decode(head, "cp949")) else "utf-8"


def _decode(head: bytes, encoding: str) -> str:
    try:
        return codecs.getincrementaldecoder(encoding)().decode(head)  # Incremental: the last character may be cut.
    except UnicodeError:
        return ""


def _is_korean(text: str) -> bool:
    """Other encodings also decode as CP949, but into rare syllables and Hanja, not into words of common ones."""
    foreign = sum(not character.isascii() for character in text)
    in_words = "".join(re.findall("[가-힣]{2,}", text))
    common = sum(len(syllable.encode("euc_kr")) == 2 for syllable in in_words)
    return common >= max(8, 0.7 * foreign)
