"""A conversation as tokens: between markers of our own, or as a pretrained model's chat template writes it."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from tercet.data.dataset import Split
from tercet.data.examples import joined
from tercet.data.layouts import UNLEARNT
from tercet.data.readers.chats import ASSISTANT, USER
from tercet.data.store import Ids
from tercet.text.chat_template import ChatTemplate
from tercet.text.huggingface import HuggingFaceTokenizer
from tercet.text.tokenizer import Tokenizer

Taught = tuple[Ids, Ids]
"""Tokens, and the places of those that the Assistant learns to say."""


class Markers:
    """<s>User: …</s>Assistant: …</s>. No text can yield the end token, so no text can begin a turn of its own."""

    JINJA = (
        "{{ bos_token }}{% for message in messages %}{{ message.role | capitalize }}: {{ message.content | trim }}"
        "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
    )
    """The same as a chat template."""
    openers = ("",)
    """How a conversation's first turn may begin."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.cue = tokenizer.encode([f"{ASSISTANT}:"])[0]  # A reply's first token is spelt as it would be after these.

    def encode(self, turns: Sequence[str], prompting: bool) -> list[int]:
        """With `prompting`, it ends where the Assistant's next turn begins."""
        tokens = [self.tokenizer.start]
        for role, _, text in (said.removeprefix(UNLEARNT).partition(":") for said in turns):
            tokens += [*self.tokenizer.encode([f"{role}:"])[0], *self.tokenizer.encode_rest(text), self.tokenizer.end]
        return tokens + self.cue if prompting else tokens

    def taught(self, split: Split) -> Iterator[Taught]:
        store = split.store
        for record, first in zip(split.records(), store.record_starts.tolist(), strict=False):
            edges = store.text_starts[first : first + len(record) + 1] - store.text_starts[first]
            tokens = np.insert(store.texts(first, first + len(record)), edges, self.tokenizer.end)
            tokens[0] = self.tokenizer.start
            starts = (edges + np.arange(1, len(edges) + 1)).tolist()
            yield (
                tokens,
                joined([], *(np.arange(starts[at] + len(self.cue), starts[at + 1]) for at in _replies(record))),
            )


class Templated:
    openers = (USER,)  # Many templates refuse anything else.

    def __init__(self, tokenizer: HuggingFaceTokenizer, source: str) -> None:
        self.tokenizer, self.template, self.cue = tokenizer, ChatTemplate(tokenizer, source), list[int]()

    def encode(self, turns: Sequence[str], prompting: bool) -> list[int]:
        parts = (said.removeprefix(UNLEARNT).partition(": ") for said in turns)
        return self.template.encode([{"role": role.lower(), "content": text} for role, _, text in parts], prompting)

    def taught(self, split: Split) -> Iterator[Taught]:
        """Each reply is learnt after just the prompt that it would get.

        Mostly, one sequence holds them all. A template that rewrites earlier turns, as Qwen3's does, gives several.
        """
        for record in split.records():
            tokens, places = list[int](), list[int]()
            for at in _replies(record):
                longer, start = self._through_reply(record[: at + 1])
                if longer[: len(tokens)] != tokens:
                    yield joined(tokens), joined(places)
                    places = []
                tokens, places = longer, [*places, *range(start, len(longer))]
            yield joined(tokens), joined(places)

    def _through_reply(self, turns: Sequence[str]) -> tuple[list[int], int]:
        """The tokens up to the last turn's end token, and the place where its reply begins."""
        tokens, ends = self.encode(turns, prompting=False), self.tokenizer.ends
        prompt = self.encode(turns[:-1], prompting=True)
        start = next((at for at, pair in enumerate(zip(tokens, prompt, strict=False)) if len({*pair}) > 1), len(prompt))
        end = next((place for place in range(start, len(tokens)) if tokens[place] in ends), None)
        return [*tokens, self.tokenizer.end] if end is None else tokens[: end + 1], start


@lru_cache(maxsize=4)
def chat_format(tokenizer: Tokenizer) -> Markers | Templated:
    if isinstance(tokenizer, HuggingFaceTokenizer) and tokenizer.conventions.chat_template:
        return Templated(tokenizer, tokenizer.conventions.chat_template)
    return Markers(tokenizer)


def _replies(turns: Sequence[str]) -> list[int]:
    return [at for at, said in enumerate(turns) if said.startswith(ASSISTANT)]
