"""Conversations: lists of messages as OpenAI and ShareGPT write them, or tables of questions and answers."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tercet.console import notice_once
from tercet.data.layouts import UNLEARNT, Reader, Record
from tercet.data.readers.columns import ColumnRule, Role, Source
from tercet.data.readers.headers import folded
from tercet.data.readers.labelled import COUPLES, SECOND
from tercet.data.readers.tables import Objects, Table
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
_ROLES = (
    Role("question", "source", ("q|question|prompt|instruction|user|human|query|질문", "inputs?")),
    replace(SECOND, title="further input"),
    Role("answer", "target", ("a|answer|response|completion|output|assistant|reply|답변", "targets?|chosen|solution")),
    Role("system message", "system", ("system(_prompt|_message)?",), kinds=()),
    Role("earlier turns", "history", ("history",), kinds=(), lists=True),
)


def turn(role: str, text: str) -> str:
    return f"{role}: {composed(text).strip()}"


def open_dialogues(sources: Sequence[Source], rule: ColumnRule) -> list[Reader]:
    rule.roles, rule.couples = _ROLES, (*COUPLES, ("instruction", "context"))
    tables = [_by_instance(rule.open(source)) for source in sources]
    fields = [_messages_field(table, rule.config.source) for table in tables]
    rule.choose([table for table, field in zip(tables, fields, strict=True) if not field])
    readers: list[Reader] = []
    for table, field in zip(tables, fields, strict=True):
        if isinstance(table, Objects) and field:
            conversations = [_conversation(entry, field, table.place(number)) for number, entry in table.entries()]
            unread = [name for name in table.names if name not in (field, "system", *_LISTS)]
            example = tuple(said.replace(UNLEARNT, "(not learnt) ") for said in conversations[0][:3])
            rule.announce(table.origin, [f"{field!r} as the messages"], example, unread)
        else:
            keys, read = rule.read(table)
            conversations = [_exchange(dict(zip(keys, row, strict=True)), table.origin) for row in read()]
        readers.append(partial(_teaching, conversations, table.origin))
    return readers


def turns_of(messages: Any, place: str) -> Record:
    if isinstance(messages, dict) and all(isinstance(own, list) for own in messages.values()):  # Stored by column.
        messages = [dict(zip(messages, values, strict=False)) for values in zip(*messages.values(), strict=False)]
    try:
        return tuple(_turn(message, f"{place} turn {number},") for number, message in enumerate(messages, start=1))
    except (KeyError, TypeError, AttributeError, UnicodeError):
        raise InputError(
            f'{place} is not a list of messages such as {{"role": "user", "content": "Hello"}}. '
            "The roles are user, assistant and system, and the content is text."
        ) from None


def _turn(message: Any, place: str) -> str:
    speaker = (message.get("role") or message["from"]).lower()
    if speaker in _TOOLS or message.get("tool_calls") or message.get("function_call"):
        what = "is a tool's call or result" if speaker in _TOOLS else "calls a tool"
        raise InputError(f"{place} {what}, and Tercet's chat has no tools. Remove it, or write it as plain text.")
    if speaker not in _SPEAKERS:
        raise InputError(f"{place} has the role {speaker[:30]!r}. Give it the role user, assistant or system.")
    content = message[next((key for key in ("content", "value", "text") if key in message), "content")]
    if isinstance(content, list):
        parts = [{"text": part} if isinstance(part, str) else part for part in content]
        if other := [part.get("type") for part in parts if part.get("text") is None]:
            raise InputError(f"{place} has a part of the type {other[0]}, and only text can be read. Remove it.")
        content = "\n".join(part["text"] for part in parts)
    content.encode()  # Refuses half of a surrogate pair, which JSON can spell.
    masked = _SPEAKERS[speaker] == ASSISTANT and 0 in (message.get("weight"), message.get("train"), message.get("loss"))
    return UNLEARNT * masked + turn(_SPEAKERS[speaker], content)


def _by_instance(table: Table) -> Table:
    """Self-Instruct lists several inputs and outputs under one instruction. Each is a record."""
    if not (isinstance(table, Objects) and "instances" in table.names):
        return table
    entries = [
        (number, {name: value for name, value in entry.items() if name != "instances"} | own)
        for number, entry in table.entries()
        for own in entry.get("instances") or [{}]
        if isinstance(own, dict)
    ]
    if len(entries) < len(table.sample):
        return table
    return Objects(table.origin, table.unit, lambda: entries, None)


def _messages_field(table: Table, asked: str | None) -> str | None:
    if not isinstance(table, Objects):
        return None
    entries = [entry for _, entry in table.sample]
    names = [name for name in table.names if folded(name) == folded(asked)] if asked else _LISTS
    return next((name for name in names if any(isinstance(one.get(name), list | dict) for one in entries)), None)


def _conversation(entry: dict[str, Any], field: str, place: str) -> Record:
    turns = turns_of(next((entry[key] for key in (field, *_LISTS) if key in entry), None), place)
    if entry.get("system"):
        turns = turns_of([{"role": "system", "content": entry["system"]}], place) + turns
    if not any(said.removeprefix(UNLEARNT).startswith(ASSISTANT) for said in turns):
        raise InputError(f"{place} has no message of the assistant's to learn. Add one, or remove the conversation.")
    return turns


def _exchange(cells: dict[str, str], origin: str) -> Record:
    try:
        history = json.loads(cells.get("history") or "[]")
        earlier = [said for asked, reply in history for said in (turn(USER, asked), turn(ASSISTANT, reply))]
    except (ValueError, TypeError):
        raise InputError(
            f'{origin} has the history {cells["history"][:40]!r}. Write it as [["question", "answer"]], or rename it.'
        ) from None
    system = [turn(SYSTEM, cells["system"])] if cells.get("system", "").strip() else []
    return (
        *system,
        *earlier,
        turn(USER, f"{cells['source']}\n{cells.get('pair', '')}"),
        turn(ASSISTANT, cells["target"]),
    )


def _teaching(conversations: list[Record], origin: str) -> Iterator[Record]:
    whole = [turns for turns in conversations if turn(USER, "") not in turns and turn(ASSISTANT, "") not in turns]
    if n_empty := len(conversations) - len(whole):
        notice_once(f"{n_empty:,} conversations of {origin} have an empty question or answer, and are left out.")
    kept = [turns for turns in whole if any(said.startswith(ASSISTANT) for said in turns)]
    if n_masked := len(whole) - len(kept):
        notice_once(f"{n_masked:,} conversations of {origin} have only replies of weight 0, and are left out.")
    return iter(kept)
