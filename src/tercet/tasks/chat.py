"""Chat: the turns of a conversation as one sequence, with a loss on the Assistant's tokens alone."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

import numpy as np
import torch

from tercet.console import notice
from tercet.data.dataset import Split
from tercet.data.examples import Batch, Example, ExampleList, Examples, joined
from tercet.data.layouts import UNLEARNT
from tercet.data.readers.chats import ASSISTANT, USER, turn
from tercet.data.store import Ids
from tercet.decoding.sampling import Sampling, sample
from tercet.nn.architectures import Transformer
from tercet.tasks.base import N_SAMPLES, Sample, prior_nats
from tercet.tasks.objectives import TokenTask
from tercet.text.tokenizer import Tokenizer

_SAMPLE_TOKENS = 48


@dataclass(frozen=True)
class Chat(TokenTask):
    """The end token closes each turn. No text can yield it, so no text can begin a turn of its own."""

    layout = "dialogues"
    architectures = ("decoder",)

    def examples(self, split: Split) -> Examples[Example]:
        conversations = list(self._conversations(split))
        n_long = sum(len(tokens) - 1 > self.length for tokens, _ in conversations)
        note = f"{n_long:,} {split.name} conversations are over data.length={self.length} tokens, so are read in parts."
        return ExampleList.of(
            [window for one in conversations for window in self._windows(*one)], [note] * bool(n_long)
        )

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """The unigram model of the Assistant's tokens."""
        spoken = joined(*(tokens[places] for tokens, places in self._conversations(train)))
        nats = prior_nats(torch.from_numpy(spoken).bincount(minlength=self.tokenizer.size))
        means = {"loss": torch.cat([nats[batch["targets"]] for batch in batches]).mean().item()}
        return means | self.derive(means, split)

    def samples(self, model: Transformer, split: Split) -> list[Sample]:
        settings, samples = Sampling(max_tokens=_SAMPLE_TOKENS, temperature=0), []
        for record in split.records()[:N_SAMPLES]:
            first = next(index for index, said in enumerate(record) if said.startswith(ASSISTANT))
            asked, reference = (said.partition(": ")[2] for said in (record[max(0, first - 1)], record[first]))
            reply = "".join(self.reply(model, record[:first], settings))
            samples.append({"input": asked, "output": reply, "reference": reference})
        return samples

    def attention_example(self, model: Transformer, text: str) -> Example:
        asked = turn(USER, text)
        reply = "".join(self.reply(model, [asked], Sampling(max_tokens=_SAMPLE_TOKENS, temperature=0)))
        return Example(joined([self.tokenizer.start], *map(self._encode, [asked, turn(ASSISTANT, reply)])))

    def reply(
        self, model: Transformer, turns: Sequence[str], settings: Sampling, report: bool = False
    ) -> Iterator[str]:
        """The Assistant's next turn, piece by piece. A character that takes several tokens comes out whole."""
        tokenizer, prompt = self.tokenizer, self._prompt(turns, settings.max_tokens)
        banned = [token for token in tokenizer.specials if token != tokenizer.end]
        tokens, shown = self._marker(ASSISTANT), 0
        before = len(tokenizer.decode(tokens))
        for token in takewhile(tokenizer.end.__ne__, sample(model, prompt, self.length, banned, settings)):
            tokens.append(token)
            # U+FFFD stands for the first bytes of a character whose last are still to come, or never came.
            text = tokenizer.decode(tokens)[before:].replace("\ufffd", "").lstrip()
            if len(text) > shown:
                yield text[shown:]
                shown = len(text)
        if report and len(tokens) - len(self._marker(ASSISTANT)) == settings.max_tokens:
            notice(f"\nThe reply is cut at {settings.max_tokens:,} tokens. To allow more, raise --max-tokens.")

    def _prompt(self, turns: Sequence[str], max_tokens: int) -> list[int]:
        """The oldest turns give way first, but for a system's, until there is room for a reply."""
        marker, encoded = self._marker(ASSISTANT), list(map(self._encode, turns))
        room = max(1, self.length - min(max_tokens, self.length // 2) - len(marker) - 1)
        oldest = int(len(turns) > 1 and not turns[0].startswith((USER, ASSISTANT)))
        while sum(map(len, encoded)) > room and len(encoded) > oldest + 1:
            del encoded[oldest]
        history = joined([], *encoded).tolist()
        if len(history) > self.length - len(marker) - 1:
            notice(f"The message has {len(history):,} tokens, and the model reads only the last {self.length:,}.")
        return [self.tokenizer.start, *history, *marker]

    def _marker(self, role: str) -> list[int]:
        return list(_encode_marker(self.tokenizer, role))

    def _encode(self, said: str) -> list[int]:
        role, _, text = said.removeprefix(UNLEARNT).partition(":")
        return [*self._marker(role), *self.tokenizer.encode_rest(text), self.tokenizer.end]

    def _conversations(self, split: Split) -> Iterator[tuple[Ids, Ids]]:
        """Each one's tokens, and the places of those that the Assistant learns to say."""
        store, n_marking = split.store, len(self._marker(ASSISTANT))
        for record, first in zip(split.records(), store.record_starts.tolist(), strict=False):
            edges = store.text_starts[first : first + len(record) + 1] - store.text_starts[first]
            tokens = np.insert(store.texts(first, first + len(record)), edges, self.tokenizer.end)
            tokens[0] = self.tokenizer.start
            starts = (edges + np.arange(1, len(edges) + 1)).tolist()
            replies = (at for at, said in enumerate(record) if said.startswith(ASSISTANT))
            yield tokens, joined([], *(np.arange(starts[at] + n_marking, starts[at + 1]) for at in replies))

    def _windows(self, whole: Ids, left: Ids) -> Iterator[Example]:
        """A long conversation is read in overlapping windows, in one of which each place of `left` is predicted."""
        while len(left):
            start = 0 if left[0] <= self.length else max(0, min(left[0] - self.length // 2, left[-1] - self.length))
            own, left = left[left <= start + self.length], left[left > start + self.length]
            yield Example(whole[start : own[-1]], own - 1 - start, whole[own])


@lru_cache(maxsize=16)
def _encode_marker(tokenizer: Tokenizer, role: str) -> list[int]:
    return tokenizer.encode([f"{role}:"])[0]
