"""The markup of translation: TMX memories, and the SGML and XML of WMT's and IWSLT's test sets."""

import re
from collections.abc import Iterator
from itertools import count, dropwhile
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, XMLPullParser
from xml.sax.saxutils import unescape

from tercet.data.readers.formats.objects import Entry
from tercet.data.readers.lines import read_pieces, read_text
from tercet.data.readers.sources import shown
from tercet.errors import InputError
from tercet.text.tokenizer import composed

_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_FORMATTING = {"bpt", "ept", "it", "ph", "ut"}  # They hold the codes of the original document, and no text.
_SEGMENT = re.compile(r"<seg\b[^>]*?(?:/>|>(.*?)(?:</seg>|\Z))", re.DOTALL | re.IGNORECASE)


def markup_of(head: str) -> str:
    """One of tmx, wmt, sgml, html and xml, or nothing."""
    root = re.match(r"(?:\s*(?:<\?.*?\?>|<!--.*?-->|<![^>[]*(?:\[.*?\])?\s*>))*+\s*<([\w:]+)", head, re.DOTALL)
    name = root[1].lower() if root else ""
    if name in ("srcset", "refset", "tstset", "mteval", "doc") and "<seg" in head.lower():
        return "sgml"
    if name == "dataset" and "<src" in head:
        return "wmt"
    return name if name in ("tmx", "html") else "xml" if head.startswith("<?xml") else ""


def tmx_units(path: Path, encoding: str | None) -> Iterator[Entry]:
    """Each unit's text by language, the memory's source language first."""
    source = ""
    for number, element in enumerate(_elements(path, encoding, "header", "tu")):  # The header is number 0.
        if element.tag == "header":
            source = element.get("srclang", "").lower()
        else:
            texts = {(tuv.get(_LANGUAGE) or tuv.get("lang", "")).lower(): tuv for tuv in element.iterfind("tuv[seg]")}
            languages = sorted(texts, key=lambda language: language != source)
            yield number, {language: texts[language].findtext("seg") for language in languages}


def wmt_segments(path: Path, encoding: str | None) -> Iterator[Entry]:
    """Each segment's source and references by language. A further reference has its translator's name too."""
    numbers = count(1)
    for document in _elements(path, encoding, "doc"):
        segments: dict[str, dict[str, str | None]] = {}
        names: list[str] = []
        for side in [*document.iterfind("src"), *document.iterfind("ref")]:
            language = side.get("lang", side.tag)
            names.append(f"{language} {side.get('translator', len(names))}" if language in names else language)
            for place, segment in enumerate(side.iter("seg")):
                segments.setdefault(segment.get("id", str(place)), {})[names[-1]] = segment.text
        yield from ((next(numbers), texts) for texts in segments.values())


def sgml_segments(path: Path, encoding: str | None) -> Iterator[str]:
    """These files have bare < and & in their text, at which any parser of markup would stop or lose words."""
    for segment in _SEGMENT.findall(read_text(path, encoding)):
        yield composed(unescape(re.sub(r"\s*[\r\n]\s*", " ", segment), {"&quot;": '"', "&apos;": "'"}).strip())


def _elements(path: Path, encoding: str | None, *tags: str) -> Iterator[Element]:
    """Those of the tags, each emptied after use, so that a large file streams. A `seg` has all its words as `text`."""
    parser: Any = XMLPullParser(["end"])
    try:
        for piece in dropwhile(str.isspace, read_pieces(path, encoding)):
            parser.feed(piece)
            for _, element in parser.read_events():
                element.tag = element.tag.rpartition("}")[2]  # Without its namespace.
                if element.tag in _FORMATTING:
                    element.text = None
                elif element.tag == "seg":
                    element.text = "".join(element.itertext())
                elif element.tag in tags:
                    yield element
                    element.clear()
        parser.close()
    except ParseError as error:
        raise InputError(f"{shown(path)} is not valid XML ({error}). Mend it there, or export it again.") from None
