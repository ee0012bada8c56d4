"""Conversations: lists of messages as OpenAI and ShareGPT write them, or tables of questions and answers."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

from tercet.data.doubt import doubt
from tercet.data.labels import label_key
from tercet.data.layouts import UNLEARNT, Record
from tercet.data.readers.columns import Opened, Reading, Role, announce, open_table, preview, read_tables
from tercet.data.readers.content import folded
from tercet.data.readers.labelled import SECOND
from tercet.data.readers.sources import UnknownLayoutError
from tercet.data.readers.tables import Objects, Source, Table
from tercet.errors import InputError
from tercet.text.tokenizer import composed

USER, ASSISTANT, SYSTEM = "User", "Assistant", "System"

_SPEAKERS = {
    **dict.fromkeys(["user", "human"], USER),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "bing", "bard", "model", "bot"], ASSISTANT),
    **dict.fromkeys(["system", "developer"], SYSTEM),
}
_TOOLS = {"tool", "function", "function_call", "observation", "ipython"}
_LISTS = ("messages", "conversations", "conversation")
_VERDICT = re.compile("label|kto_tag|feedback|(is_)?(good|desirable|accepted|approved)")
_BAD = {"false", "bad", "rejected", "undesirable", "thumbs_down"}
_QUESTION = ("q|question|prompt|instruction|user|human|query|질문|유저|사용자", "inputs?")
_ANSWER = ("a|answer|response|completion|output|assistant|reply|답변|챗봇", "targets?|chosen|solution")
_ROLES = (
    Role("question", "source", _QUESTION),
    replace(SECOND, title="further input", couples=(*SECOND.couples, ("instruction", "context"))),
    Role("answer", "target", _ANSWER),
    Role("system message", "system", ("system(_prompt|_message)?",), kinds=()),
    Role("earlier turns", "history", ("history",), kinds=(), lists=True),
)


def turn(role: str, text: str) -> str:
    return f"{role}: {composed(text).strip()}"


def open_dialogues(sources: Sequence[Source], reading: Reading) -> Opened:
    tables = [open_table(source, _ROLES, reading) for source in sources]
    objects = [table for table in tables if isinstance(table, Objects)]
    fields = {table: field for table in objects if (field := _messages_field(table, reading.config.source))}
    exchanges = [table for table in tables if table not in fields]
    picks, columns = read_tables(exchanges, _ROLES, reading)
    kept = {}
    for table, (rows, keys, read) in zip(exchanges, picks, strict=True):
        conversations = [_exchange(dict(zip(keys, row, strict=True)), table.origin) for row in read()]
        kept[table] = _teaching(conversations, rows, reading)
    for table, field in fields.items():
        conversations = [_conversation(entry, field, table.place(number)) for number, entry in table.entries()]
        unread = [name for name in table.names if name not in (field, "system", *_LISTS)]
        example = tuple(said.replace(UNLEARNT, "(not learnt) ") for said in conversations[0][:3])
        announce(table.origin, [f"{field!r} as the messages"], example, unread)
        kept[table] = _teaching(conversations, table, reading)
    return Opened([partial(iter, kept[table]) for table in tables], columns)


def turns_of(messages: Any, place: str) -> Record:
    try:
        if isinstance(messages, dict):  # Stored by column.
            messages = [dict(zip(messages, values, strict=False)) for values in zip(*messages.values(), strict=False)]
        return tuple(_turn(message, f"{place} turn {number},") for number, message in enumerate(messages, start=1))
    except (KeyError, TypeError, AttributeError, UnicodeError):
        raise UnknownLayoutError(
            f'{place} is not a list of messages such as {{"role": "user", "content": "Hello"}}. '
            "The roles are user, assistant and system, and the content is text."
        ) from None


def _turn(message: Any, place: str) -> str:
    speaker = (message.get("role") or message["from"]).lower()
    if speaker in _TOOLS or message.get("tool_calls") or message.get("function_call"):
        what = "is a tool's call or result" if speaker in _TOOLS else "calls a tool"
        raise InputError(f"{place} {what}, and Tercet's chat has no tools. Remove it, or write it as plain text.")
    if speaker not in _SPEAKERS:
        raise UnknownLayoutError(f"{place} has the role {speaker[:30]!r}. Give it the role user, assistant or system.")
    content = _content(message)
    if isinstance(content, list):
        parts = [{"text": part} if isinstance(part, str) else part for part in content]
        if other := [part["type"] for part in parts if not part.get("type", "text").endswith("text")]:
            raise InputError(f"{place} has a part of the type {other[0]}, and only text can be read. Remove it.")
        content = "\n".join(map(_content, parts))
    content.encode()  # Refuses half of a surrogate pair, which JSON can spell.
    said = turn(_SPEAKERS[speaker], content)
    masked = any(message.get(key) == 0 for key in ("weight", "train", "loss", "loss_weight", "label"))
    return UNLEARNT + said if masked and _SPEAKERS[speaker] == ASSISTANT else said


def _content(holder: Any) -> Any:
    return holder[next((key for key in ("content", "value", "text") if holder.get(key) is not None), "content")]


def _messages_field(table: Objects, asked: str | None) -> str | None:
    entries = [entry for _, entry in table.sample]
    names = [name for name in table.names if folded(name) == folded(asked)] if asked else _LISTS
    return next((name for name in names if any(isinstance(entry.get(name), list | dict) for entry in entries)), None)


def _conversation(entry: dict[str, Any], field: str, place: str) -> Record:
    turns = turns_of(next((entry[key] for key in (field, *_LISTS) if key in entry), None), place)
    if entry.get("system"):
        turns = turns_of([{"role": "system", "content": entry["system"]}], place) + turns
    if not any(said.removeprefix(UNLEARNT).startswith(ASSISTANT) for said in turns):
        raise UnknownLayoutError(f"{place} has no message of the assistant's to learn. Add one, or remove it.")
    return turns


def _exchange(cells: dict[str, str], origin: str) -> Record:
    try:
        history = map(list.copy, json.loads(cells.get("history") or "[]"))  # An object's keys must not pass for turns.
        exchanges = [*history, [f"{cells['source']}\n{cells.get('pair', '')}", cells["target"]]]
        turns = tuple(said for asked, reply in exchanges for said in (turn(USER, asked), turn(ASSISTANT, reply)))
    except (ValueError, TypeError):
        raise InputError(
            f'{origin} has the history {cells["history"][:40]!r}. Write it as [["question", "answer"]], or rename it.'
        ) from None
    return (turn(SYSTEM, cells["system"]), *turns) if cells.get("system", "").strip() else turns


def _teaching(conversations: list[Record], table: Table, reading: Reading) -> list[Record]:
    good = list(compress(conversations, _approved(table, reading)))
    whole = [turns for turns in good if turn(USER, "") not in turns and turn(ASSISTANT, "") not in turns]
    kept = [turns for turns in whole if any(said.startswith(ASSISTANT) for said in turns)]
    reading.leave_out(table.origin, "conversations marked as bad", len(conversations) - len(good))
    reading.leave_out(table.origin, "conversations with an empty question or answer", len(good) - len(whole))
    reading.leave_out(table.origin, "conversations whose replies all have weight 0", len(whole) - len(kept))
    return kept


def _approved(table: Table, reading: Reading) -> list[bool]:
    """By each row's label, where data for preferences marks the replies that are not to be imitated."""
    name = next((name for name in table.names if _VERDICT.fullmatch(folded(name))), None)
    if name is None:
        if reading.config.keep_labels and not reading.columns:
            raise InputError(f"{table.origin} has no column named label, so data.keep_labels cannot act. Remove it.")
        return [True] * len(table.sample)
    marks = list(map(label_key, table.cells(name)))
    if reading.config.keep_labels:
        return [mark in map(label_key, reading.config.keep_labels) for mark in marks]
    if set(marks) in ({"0", "1"}, {"-1", "1"}) and reading.split == "train":
        readings = {"data.keep_labels=1": "only 1 is good", f"'data.keep_labels=[{min(marks)},1]'": "all are"}
        raise doubt(f"In {table.origin}, {name!r} may mark replies as good or bad:", preview(table, [name]), readings)
    return [mark not in _BAD for mark in marks]
