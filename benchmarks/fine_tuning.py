"""NER and QA scores beside a fine-tune of the same model in `transformers`: `python benchmarks/fine_tuning.py RUN`.

RUN is a finished run of `task=ner` or `task=qa` with `init`. The peer gets its splits, steps, rate and batch size,
and does its own alignment and windows. seqeval and torchmetrics score both sides.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from seqeval.metrics import f1_score
from torch.utils.data import DataLoader, RandomSampler
from torchmetrics.functional.text import squad

import tercet
from peers import IGNORED
from tercet.config.schema import Config
from tercet.config.validation import validate
from tercet.data.entities import Tagged
from tercet.data.questions import Question
from tercet.inference.model import Model
from tercet.runs.folder import RunFolder
from tercet.training.plan import Plan

Scores = dict[str, float]


def fine_tuned(peer: Any, features: list[dict[str, Any]], collator: Any, plan: Plan) -> Any:
    optim, size = plan.config.optim, round(len(features) / plan.batches.steps_per_epoch)
    optimiser = torch.optim.AdamW(peer.train().parameters(), optim.lr, weight_decay=optim.weight_decay, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimiser, plan.schedule.warmup, plan.steps)
    for batch in DataLoader(
        features, size, sampler=RandomSampler(features, num_samples=size * plan.steps), collate_fn=collator
    ):
        peer(**batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    return peer.eval().requires_grad_(False)


def entities(plan: Plan, ours: Model, tokenizer: Any) -> tuple[Scores, Scores]:
    labels = list(plan.task.labels)

    def spans(text: str) -> list[tuple[int, int]]:
        starts = [0, *(at + 1 for at, character in enumerate(text) if character == " ")]
        return [(start, start + len(word)) for start, word in zip(starts, text.split(" "), strict=True)]

    def tags(sentence: Tagged) -> list[str]:
        return [sentence.tag_at(start) for start, _ in spans(sentence.text)]

    def encode(sentence: Tagged) -> tuple[dict[str, Any], dict[int, int]]:
        """With the first token of each word."""
        encoding = tokenizer(sentence.text.split(" "), is_split_into_words=True)
        firsts = {word: at for at, word in reversed(list(enumerate(encoding.word_ids()))) if word is not None}
        wanted = {at: labels.index(tags(sentence)[word]) for word, at in firsts.items()}
        return {**encoding, "labels": [wanted.get(at, IGNORED) for at in range(len(encoding.input_ids))]}, firsts

    def their_tags(sentence: Tagged) -> list[str]:
        features, firsts = encode(sentence)
        best = peer(torch.tensor([features["input_ids"]])).logits[0].argmax(dim=-1)
        return [labels[best[firsts[word]]] if word in firsts else "O" for word in range(len(spans(sentence.text)))]

    train, test = (list(map(Tagged.of, plan.splits[name].records())) for name in ("train", "test"))
    peer = transformers.BertForTokenClassification.from_pretrained(plan.config.init, num_labels=len(labels))
    fine_tuned(
        peer, [encode(one)[0] for one in train], transformers.DataCollatorForTokenClassification(tokenizer), plan
    )
    found = ours.task.find(ours.module, [one.text for one in test], [spans(one.text) for one in test])
    our_tags = [
        tags(one._replace(entities=[entity for entity, _ in own])) for one, own in zip(test, found, strict=True)
    ]
    true = list(map(tags, test))
    return {"f1": f1_score(true, our_tags)}, {"f1": f1_score(true, list(map(their_tags, test)))}


def answers(plan: Plan, ours: Model, tokenizer: Any) -> tuple[Scores, Scores]:
    def windows(question: Question) -> Any:
        overlap = {"max_length": plan.task.length, "stride": plan.task.length // 2, "return_overflowing_tokens": True}
        return tokenizer(question.text, question.passage, truncation="only_second", **overlap).encodings

    def features(question: Question, window: Any) -> dict[str, Any]:
        start, end = question.answers[0]
        ends = window.char_to_token(start, 1), window.char_to_token(end - 1, 1)
        first, last = (0, 0) if None in ends else ends
        return {
            "input_ids": window.ids,
            "token_type_ids": window.type_ids,
            "start_positions": first,
            "end_positions": last,
        }

    def candidate(question: Question, window: Any) -> tuple[float, str]:
        output = peer(torch.tensor([window.ids]), token_type_ids=torch.tensor([window.type_ids]))
        inside = torch.tensor([sequence == 1 for sequence in window.sequence_ids])
        allowed = (inside[:, None] & inside).triu().tril(plan.task.max_answer_tokens - 1)
        scores = (output.start_logits.T + output.end_logits).masked_fill(~allowed, -torch.inf)
        first, last = divmod(int(scores.argmax()), len(inside))
        return scores.max().item(), question.passage[window.offsets[first][0] : window.offsets[last][1]]

    def scored(found: Sequence[str]) -> Scores:
        predictions = [{"id": str(at), "prediction_text": text} for at, text in enumerate(found)]
        targets = [{"id": str(at), "answers": {"text": one.references}} for at, one in enumerate(test)]
        return {name: value.item() / 100 for name, value in squad(predictions, targets).items()}

    train, test = (list(map(Question.of, plan.splits[name].records())) for name in ("train", "test"))
    peer = transformers.BertForQuestionAnswering.from_pretrained(plan.config.init)
    examples = [features(one, window) for one in train for window in windows(one)]
    fine_tuned(peer, examples, transformers.DataCollatorWithPadding(tokenizer), plan)
    our_answers = [one["answer"] for one in ours.predict((one.text, one.passage) for one in test)]
    return scored(our_answers), scored([max(candidate(one, window) for window in windows(one))[1] for one in test])


def main(run: RunFolder) -> None:
    plan, recorded = Plan.make(validate(Config, run.read_config())), run.read_result().metrics
    torch.manual_seed(plan.config.seed)
    compare = {"ner": entities, "qa": answers}[plan.config.task["name"]]
    ours, theirs = compare(plan, tercet.load(run.path), transformers.BertTokenizer.from_pretrained(plan.config.init))
    print("| Test metric | Tercet, as recorded | Tercet, by the reference scorer | `transformers` |\n|---|---|---|---|")
    for name in ours:
        print(f"| {name} | {recorded[f'test/{name}']:.4f} | {ours[name]:.4f} | {theirs[name]:.4f} |")


if __name__ == "__main__":
    main(RunFolder(Path(sys.argv[1])))
