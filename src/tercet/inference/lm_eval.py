"""Any Tercet decoder as a model of EleutherAI's lm-evaluation-harness, which the `lm-eval` extra installs."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import islice, takewhile
from typing import Any

import lm_eval.models  # noqa: F401 (it registers its own models only while there is no other)
import numpy as np
from lm_eval.__main__ import cli_evaluate
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from tercet.config.validation import validate
from tercet.console import notice
from tercet.data.examples import Batch, Example, joined
from tercet.decoding.sampling import Sampling, sample
from tercet.errors import InputError
from tercet.inference.model import Model
from tercet.interop.importing import find_model
from tercet.models.devices import default_device
from tercet.tasks.base import in_batches

_MAX_TOKENS = 256  # The harness's own default.
_IDLE = {"batch_size", "max_batch_size", "trust_remote_code"}  # It passes these to any model. Our batches go by tokens.
_NEUTRAL = [("num_beams", 1), ("top_k", 0)]


@register_model("tercet")
class TercetLM(TemplateLM):
    """It reads at most `max_length` tokens at a time: by default, as many as it learnt on."""

    def __init__(
        self,
        pretrained: str,
        device: str | None = None,
        trust_code: bool = False,
        max_length: int | None = None,
        **others: Any,
    ) -> None:
        super().__init__()
        if unknown := others.keys() - _IDLE:
            raise InputError(f"--model_args has {', '.join(sorted(unknown))}, and Tercet takes only max_length.")
        if max_length is not None and not (isinstance(max_length, int) and max_length > 0):
            raise InputError(f"--model_args has max_length={max_length}. Give a whole number above 0.")
        model = Model.load(find_model(str(pretrained)), device, trust_code)
        if model.spec.arch != "decoder" or not hasattr(model.module, "token_head"):
            raise InputError(
                f"lm-eval scores decoders that predict tokens, and this model has arch={model.spec.arch} "
                f"task={model.spec.task['name']}. Use `tercet evaluate`."
            )
        self.module = model.module
        self.vocabulary = model.task.tokenizer
        self.max_length = max_length or model.task.length

    @property
    def eot_token_id(self) -> int:
        return self.vocabulary.end

    @property
    def prefix_token_id(self) -> int:
        return self.vocabulary.start

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: Any) -> list[int]:
        opening = [] if add_special_tokens is False else self.vocabulary.opening
        return opening + self.vocabulary.encode([string])[0]

    def _loglikelihood_tokens(self, requests: Sequence[Any], **_: Any) -> list[tuple[float, bool]]:
        """Of each continuation given its context, and whether greedy search would write it."""

        def scores(batch: Batch) -> Iterator[tuple[float, bool]]:
            scored = self.module.token_head.loss(self.module.read(batch).last, batch["places"], batch["targets"])
            rows = batch["places"] // batch["tokens"].size(1)
            for in_row in (rows == row for row in range(len(batch["tokens"]))):
                yield -scored.nats[in_row].sum().item(), bool(scored.correct[in_row].all())

        if n_cut := sum(len(context) + len(rest) - 1 > self.max_length for _, context, rest in requests):
            notice(f"{n_cut:,} of {len(requests):,} texts lose their beginning: {self._limit}")
        return in_batches(self.module, [self._example(context, rest) for _, context, rest in requests], scores)

    def loglikelihood_rolling(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[float]:
        texts = (self.tok_encode(request.args[0]) for request in requests)
        windows = [list(get_rolling_token_windows(text, self.vocabulary.start, self.max_length, 1)) for text in texts]
        found = iter(
            self._loglikelihood_tokens(
                [(None, *make_disjoint_window(window)) for of_text in windows for window in of_text]
            )
        )
        return [sum(score for score, _ in islice(found, len(of_text))) for of_text in windows]

    def generate_until(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[str]:
        return [self._generate(*request.args) for request in requests]

    def _generate(self, context: str, options: dict[str, Any]) -> str:
        given = dict(option for option in normalize_gen_kwargs(options, _MAX_TOKENS).items() if option not in _NEUTRAL)
        stops = list(filter(None, given.pop("until")))
        given["max_tokens"] = given.pop("max_gen_toks")
        given |= {} if given.pop("do_sample", False) else {"temperature": 0}
        if unknown := given.keys() - {field.name for field in fields(Sampling)}:
            raise InputError(f"The task generates with {', '.join(sorted(unknown))}, which Tercet lacks. Remove that.")
        settings = validate(Sampling, given, "gen_kwargs")
        tokens = self.tok_encode(context) or [self.vocabulary.start]
        if len(tokens) > self.max_length:
            notice(f"A prompt of {len(tokens):,} tokens loses its beginning: {self._limit}")
        drawn = sample(self.module, tokens, self.max_length, self.vocabulary.banned, settings)
        written = tokens[-1:]  # Spacing depends on this token.
        before = len(self.vocabulary.decode(tokens[-1:]))
        text = ""
        for token in takewhile(lambda token: token not in self.vocabulary.ends, drawn):
            written.append(token)
            text = self.vocabulary.decode(written)[before:]
            if found := [text.index(stop) for stop in stops if stop in text]:
                return text[: min(found)]
        return text

    def _example(self, context: list[int], rest: list[int]) -> Example:
        if len(rest) > self.max_length:
            raise InputError(f"An answer has {len(rest):,} tokens: {self._limit}")
        tokens = joined(context or [self.vocabulary.start], rest)[-self.max_length - 1 :]
        return Example(tokens[: max(1, len(tokens) - 1)], np.arange(-len(rest), 0) + len(tokens) - 1, joined(rest))

    @property
    def _limit(self) -> str:
        return f"the model reads {self.max_length:,} at a time. To change that, pass --model_args max_length=N."

    def apply_chat_template(self, *_: Any, **__: Any) -> str:
        raise InputError("lm-eval hands a chat over as text, in which markers stay text. Drop --apply_chat_template.")

    tokenizer_name = property(apply_chat_template)  # The harness asks for it first.


def run_harness(model: str, device: str | None, trust_code: bool, options: list[str]) -> None:
    """`lm-eval run`, which reads its options from the command line alone."""
    if {"--model", "-M"} & {option.partition("=")[0] for option in options}:
        raise InputError("`tercet lm-eval` scores MODEL itself. Leave out --model.")
    ours = json.dumps({"pretrained": model, "trust_code": trust_code})
    device = device or default_device()
    sys.argv = ["lm-eval", "run", "--model", "tercet", "--device", device, "--model_args", ours, *options]
    try:
        cli_evaluate()
    except ValueError as error:  # Its way to refuse an option, such as a task that it lacks.
        raise InputError(f"lm-eval: {str(error).rstrip('.')}. `lm-eval run --help` lists its options.") from None
