"""Conversations: JSON objects with `messages`, or a table of questions and answers."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tercet.config.schema import DataConfig
from tercet.console import notice_once
from tercet.data.layouts import Record
from tercet.data.readers.columns import SECOND, Cells, Role, read_roles, wordiness
from tercet.data.readers.tables import is_json, read_objects
from tercet.errors import InputError
from tercet.text.tokenizer import composed

USER, ASSISTANT = "User", "Assistant"
_ROLES = {"user": USER, "assistant": ASSISTANT, "system": "System"}
_LISTS = ("messages", "conversations")


def _is_text(cells: Cells) -> bool:
    """So the first two columns with words in them are the question and the answer."""
    return wordiness(cells) > 0


_QUESTION = Role("question", "source", "q|question|prompt|instruction|input|user|query|질문", _is_text)
_ANSWER = Role("answer", "target", "a|answer|response|completion|output|assistant|reply|답변", _is_text)


def turn(role: str, text: str) -> str:
    return f"{role}: {composed(text).strip()}"


def read_dialogues(path: Path, config: DataConfig) -> Iterator[Record]:
    n_empty = 0
    for turns in _conversations(path, config):
        if turn(USER, "") in turns or turn(ASSISTANT, "") in turns:
            n_empty += 1
        else:
            yield turns
    if n_empty:
        notice_once(f"{n_empty:,} conversations of {path} have an empty question or answer, and are left out.")


def _conversations(path: Path, config: DataConfig) -> Iterator[Record]:
    if is_json(path) and not config.source:
        objects, place = read_objects(path, config.encoding)
        remaining = iter(objects)
        first = list(islice(remaining, 1))
        if first and isinstance(first[0][1], dict) and any(isinstance(first[0][1].get(key), list) for key in _LISTS):
            return (_conversation(one, f"{place} {number:,},") for number, one in chain(first, remaining))
    rows = read_roles(path, [_QUESTION, SECOND, _ANSWER], config)
    return ((turn(USER, "\n".join(asked)), turn(ASSISTANT, answer)) for *asked, answer in rows)


def turns_of(messages: Any, place: str) -> Record:
    try:
        turns = tuple(turn(_ROLES[message["role"].lower()], message["content"]) for message in messages)
        "".join(turns).encode()  # Refuses half of a surrogate pair, which JSON can spell.
    except (KeyError, TypeError, AttributeError, UnicodeError):
        raise InputError(
            f'{place} is not a list of messages such as {{"role": "user", "content": "Hello"}}. '
            f"The roles are {', '.join(_ROLES)}, and the content is text."
        ) from None
    return turns


def _conversation(entry: Any, place: str) -> Record:
    fields = entry if isinstance(entry, dict) else {}
    turns = turns_of(next((fields[key] for key in _LISTS if key in fields), None), place)
    if fields.get("system"):
        turns = turns_of([{"role": "system", "content": fields["system"]}], place) + turns
    if not any(said.startswith(ASSISTANT) for said in turns):
        raise InputError(f"{place} has no message of the assistant's to learn. Add one, or remove the conversation.")
    return turns
