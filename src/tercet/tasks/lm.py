"""Language modelling: predict running text."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tercet.data.dataset import Split
from tercet.data.examples import Batch, Epoch, Example, Examples, joined
from tercet.data.store import Array, Ids
from tercet.decoding.refinement import diffuse
from tercet.decoding.sampling import Sampling, sample
from tercet.distributed import gather
from tercet.nn.architectures import Transformer
from tercet.tasks.base import Sample, Scores, in_batches, perplexity
from tercet.tasks.objectives import Continuation, ObjectiveExamples, TokenTask, to_example
from tercet.text.tokenizer import composed

_N_SAMPLES = 4
_PROMPT_CHARACTERS = 40
_SAMPLE_TOKENS = 48
_PROBE_SPACING = 16  # The least distance between two probes.
_PROBE_TOKENS = 2**17  # The most that all of them may read.

# Only a decoder's figures are the usual ones. An encoder-decoder sees a window more, and an encoder's are upper bounds.
_NAMES = {"decoder": "{}", "enc_dec": "prefix_{}", "encoder": "{}_bound"}


@dataclass(frozen=True)
class LanguageModelling(TokenTask):
    layout = "passages"
    architectures = ("decoder", "enc_dec", "encoder")

    @property
    def loss_name(self) -> str:
        return _NAMES[self.arch].format("loss")

    def examples(self, split: Split) -> Examples[Example]:
        windows = Windows(
            split.store.tokens,
            self.tokenizer.start,
            self.length,
            shifted=split.name == "train",
            prefixed=self.arch == "enc_dec",
            opened=self.tokenizer.conventions.opens,
        )
        return ObjectiveExamples(windows, self.arch, self.tokenizer)

    def measure(self, model: Transformer, batch: Batch) -> dict[str, Tensor]:
        nats = self.score(model, batch)[0].nats
        if self.arch != "encoder":
            return {"loss": nats}
        # A window's mean loss at its holes, counted once for each of its tokens, estimates the diffusion's bound.
        rows = batch["places"] // batch["tokens"].size(1)
        real = batch["real"]
        means = nats.new_zeros(len(real)).scatter_reduce(0, rows, nats, "mean", include_self=False)
        return {"loss": means.repeat_interleave(real.sum(dim=1))}

    def derive(self, means: dict[str, float], split: Split) -> dict[str, float]:
        derived = {"perplexity": perplexity(means["loss"])}
        if self.tokenizer.lossless:  # Any other would be paid for bytes that it never has to predict.
            bits = means["loss"] * len(split.store.tokens) / math.log(2)
            derived["bits_per_byte"] = bits / split.store.n_bytes
        return {_NAMES[self.arch].format(name): value for name, value in derived.items()}

    def n_owners(self, examples: Examples[Example], split: Split) -> int:
        """The passages, since they are the same for every tokenizer and length, as windows are not."""
        return len(split.store)

    def owners(self, metric: str, n_values: int, batch: Batch, indices: Ids, split: Split) -> Ids | None:
        places = (indices[:, None] * self.length + np.arange(self.length)).flatten()
        places = places[places < len(split.store.tokens)]
        if n_values != len(places):
            return None
        return np.searchsorted(split.store.text_starts, places, side="right") - 1

    def derive_examples(self, examples: Mapping[str, Array], split: Split) -> dict[str, Array]:
        if "loss" not in examples or not self.tokenizer.lossless:
            return {}
        bits = examples["loss"][:, 0] / math.log(2)
        n_bytes = [len(composed(passage).encode()) for (passage,) in split.records()]
        return {_NAMES[self.arch].format("bits_per_byte"): np.stack([bits, n_bytes], axis=1)}

    def score_outputs(self, model: Transformer, split: Split, part: slice) -> Scores:
        """The one test that all architectures sit alike: the same tokens, each after the same text."""
        probes = [self._probe(split.store.tokens, place) for place in self._probed(split)[part].tolist()]
        nats = gather(in_batches(model, probes, lambda batch: self.score(model, batch)[0].nats.tolist()))
        examples = {"next_token_loss": [(loss, 1) for loss in nats]}
        return Scores({"next_token_loss": float(np.mean(nats))}, examples=examples) if nats else Scores()

    def baselines(self, train: Split, split: Split, batches: Iterable[Batch]) -> dict[str, float]:
        """The unigram model."""
        nats = self.unigram_nats(train)[split.store.tokens.astype(np.int64)]
        means = {"loss": nats.mean().item()}
        return means | self.derive(means, split) | {"next_token_loss": nats[self._probed(split)].mean().item()}

    def samples(self, model: Transformer, split: Split) -> list[Sample]:
        prompts = [
            passage.strip()[:_PROMPT_CHARACTERS].rsplit(" ", 1)[0] for (passage,) in split.records()[:_N_SAMPLES]
        ]
        settings = Sampling(max_tokens=_SAMPLE_TOKENS, temperature=0.8, seed=0)
        return [{"input": prompt, "output": self.generate(model, prompt, settings)} for prompt in prompts]

    def attention_example(self, model: Transformer, text: str) -> Example:
        tokens = joined(self._prompt(text))
        if self.arch != "enc_dec":
            return Example(tokens)
        return Example(tokens[len(tokens) // 2 :], context=tokens[: max(1, len(tokens) // 2)])

    @torch.no_grad()
    def generate(self, model: Transformer, prompt: str, settings: Sampling) -> str:
        """The prompt and what follows it."""
        tokens = self._prompt(prompt)
        tokenizer = self.tokenizer
        if self.arch == "encoder":
            following = diffuse(model, tokens, self.length, tokenizer.mask, tokenizer.specials, settings)
        else:
            following = list(sample(model, tokens, self.length, tokenizer.specials, settings, tokenizer.opening))
        # Decoded together, since a token's spacing depends on the one before it.
        return prompt + tokenizer.decode(tokens + following)[len(tokenizer.decode(tokens)) :]

    def _prompt(self, text: str) -> list[int]:
        """Windows start anywhere, so a model has seen many a newline first, but its start token hardly ever."""
        if self.tokenizer.conventions.opens:
            return [self.tokenizer.start, *self.tokenizer.encode([text])[0]]
        return self.tokenizer.encode([text or "\n"])[0] or [self.tokenizer.start]

    def _probed(self, split: Split) -> Ids:
        n_tokens = len(split.store.tokens)
        return np.arange(n_tokens - 1, 1, -max(_PROBE_SPACING, n_tokens * self.length // _PROBE_TOKENS))

    def _probe(self, tokens: Ids, place: int) -> Example:
        """Predict the token at `place` as the last of a window."""
        window = joined(tokens[max(0, place + 1 - self.length) : place + 1])
        if self.arch == "encoder":
            return Example(joined(window[:-1], [self.tokenizer.mask]), np.array([len(window) - 1]), window[-1:])
        half = len(window) // 2  # An encoder-decoder has one half in each stack.
        context = joined(self.tokenizer.opening, window[:half])
        whole = to_example(Continuation(window[half:], context), self.arch, self.tokenizer, seed=[])
        return replace(whole, places=whole.places[-1:], targets=whole.targets[-1:])


class Windows(Examples[Continuation]):
    """The text, packed into windows in which each token is a target once.

    Each epoch of training cuts the text at other places, and fills its last window from the beginning. If `prefixed`,
    the window before is the context. Training shortens half of those, as a prompt may be short. If `opened`, the
    model reads the start token first, in place of a token of the text.
    """

    exact_sizes = True

    def __init__(
        self, tokens: Ids, start: int, length: int, shifted: bool, prefixed: bool = False, opened: bool = False
    ) -> None:
        self.tokens = tokens
        self.start = start
        self.length = min(length, len(tokens))
        self.shifted = shifted
        self.prefixed = prefixed
        self.opened = opened

    def __len__(self) -> int:
        return math.ceil(len(self.tokens) / self.length)

    def sizes(self, indices: Ids) -> Ids:
        if self.shifted:
            return np.full_like(indices, self.length)
        return np.minimum(self.length, len(self.tokens) - indices * self.length)

    def draw(self, indices: Ids, epoch: Epoch) -> list[Continuation]:
        shift = np.random.default_rng(epoch).integers(len(self.tokens)) if self.shifted else 0
        before = self.length if self.prefixed else 0
        offsets = np.arange(-1 - before, self.length)
        places = shift + indices[:, None] * self.length + offsets  # (B, before + 1 + length)
        rows = np.where(places < 0, self.start, self.tokens[places % len(self.tokens)].astype(np.int64))
        if self.opened:
            rows[:, 0] = self.start
        return [
            Continuation(row[before : before + size + 1], self._prefix(row[:before], index, epoch))
            for row, size, index in zip(rows, self.sizes(indices), indices.tolist(), strict=True)
        ]

    def _prefix(self, whole: Ids, index: int, epoch: Epoch) -> Ids | None:
        if not self.prefixed:
            return None
        if not self.shifted:
            return whole
        shortened = whole[-np.random.default_rng([*epoch, index, 1]).integers(1, 2 * len(whole)) :]
        return joined([self.start], shortened[1:]) if self.opened else shortened
