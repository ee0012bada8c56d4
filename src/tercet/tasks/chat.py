"""Chat: the turns of a conversation as one sequence, with a loss on the Assistant's tokens alone."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

import torch

from tercet.console import notice
from tercet.data.conversations import Markers, Templated, chat_format
from tercet.data.dataset import Split
from tercet.data.examples import Batch, Example, ExampleList, Examples, joined
from tercet.data.readers.chats import ASSISTANT, SYSTEM, USER, turn
from tercet.data.store import Ids
from tercet.decoding.sampling import Sampling, sample
from tercet.nn.architectures import Transformer
from tercet.tasks.base import N_SAMPLES, Sample, prior_nats
from tercet.tasks.objectives import TokenTask

_SAMPLE_TOKENS = 48


@dataclass(frozen=True)
class Chat(TokenTask):
    layout = "dialogues"
    architectures = ("decoder",)

    @property
    def _format(self) -> Markers | Templated:
        return chat_format(self.tokenizer)

    def examples(self, split: Split) -> Examples[Example]:
        conversations = list(self._format.taught(split))
        n_long = sum(len(tokens) - 1 > self.length for tokens, _ in conversations)
        note = f"{n_long:,} {split.name} conversations are over data.length={self.length} tokens, so are read in parts."
        return ExampleList.of(
            [window for taught in conversations for window in self._windows(*taught)], [note] if n_long else []
        )

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """The unigram model of the Assistant's tokens."""
        spoken = joined(*(tokens[places] for tokens, places in self._format.taught(train)))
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
        return Example(joined(self._format.encode([asked, turn(ASSISTANT, reply)], prompting=False)))

    def reply(
        self, model: Transformer, turns: Sequence[str], settings: Sampling, report: bool = False
    ) -> Iterator[str]:
        """The Assistant's next turn, piece by piece. A character that takes several tokens comes out whole."""
        tokenizer, prompt = self.tokenizer, self._prompt(turns, settings.max_tokens)
        drawn = sample(model, prompt, self.length, tokenizer.banned, settings, tokenizer.opening)
        tokens = list(self._format.cue)
        shown = 0
        before = len(tokenizer.decode(tokens))
        for token in takewhile(lambda token: token not in tokenizer.ends, drawn):
            tokens.append(token)
            # U+FFFD stands for the first bytes of a character whose last are still to come, or never came.
            text = tokenizer.decode(tokens)[before:].replace("\ufffd", "").lstrip()
            if len(text) > shown:
                yield text[shown:]
                shown = len(text)
        if report and len(tokens) - len(self._format.cue) == settings.max_tokens:
            notice(f"\nThe reply is cut at {settings.max_tokens:,} tokens. To allow more, raise --max-tokens.")

    def _prompt(self, turns: Sequence[str], max_tokens: int) -> list[int]:
        """The oldest turns give way first, but for a system's, until there is room for a reply."""
        room, n_kept = self.length - min(max_tokens, self.length // 2), int(bool(turns) and turns[0].startswith(SYSTEM))
        prompt = self._format.encode(turns, prompting=True)
        for first in range(n_kept + 1, len(turns)):
            if len(prompt) > room and turns[first].startswith(self._format.openers):
                prompt = self._format.encode([*turns[:n_kept], *turns[first:]], prompting=True)
        if len(prompt) > self.length:
            notice(f"The message has {len(prompt):,} tokens, and the model reads only the last {self.length:,}.")
        return prompt

    def _windows(self, whole: Ids, left: Ids) -> Iterator[Example]:
        """A long conversation is read in overlapping windows, in one of which each place of `left` is predicted."""
        while len(left):
            start = 0 if left[0] <= self.length else max(0, min(left[0] - self.length // 2, left[-1] - self.length))
            near, left = left[left <= start + self.length], left[left > start + self.length]
            tokens = whole[start : near[-1]].copy()
            if self.tokenizer.opening == [whole[0]]:  # Each window opens as the conversation does.
                tokens[0] = whole[0]
            yield Example(tokens, near - 1 - start, whole[near])
