"""Where an answer or an entity stands in its text, however a file counts its offsets."""

import re

from tercet.text.tokenizer import Span, composed


def located_span(text: str, part: str, start: int) -> Span | None:
    """In the composed text: the match at `start`, which may count UTF-16's units or bytes, or else the nearest."""
    whole, wanted = composed(text), composed(part).strip()
    start += len(part) - len(part.lstrip())
    for before in (text[:start], in_utf16(text, 0, start), text.encode()[:start].decode(errors="ignore")):
        if whole.startswith(wanted, at := len(composed(before))):
            return at, at + len(wanted)
    matches = (match.span() for match in re.finditer(re.escape(wanted), whole))
    return min(matches, key=lambda span: abs(span[0] - len(composed(text[:start]))), default=None)


def in_utf16(text: str, start: int, end: int) -> str:
    """JavaScript, and so most tools for labelling, count an emoji as two."""
    return text.encode("utf-16-le")[2 * start : 2 * end].decode("utf-16-le", "ignore")
