"""Beam-4 translation of test2016 beside the peers, with the same weights: `python benchmarks/decoding.py RUN`."""

import sys
import tempfile
from pathlib import Path

import torch

import tercet
from peers import as_ctranslate2, as_transformers
from tercet.data.examples import pad
from tercet.data.prepare import Dataset
from tercet.tasks.overlap import score_overlap
from timing import in_turns, speed_up

BEAM, PEER_BATCH = 4, 64


def main(run: str, scratch: Path) -> None:
    model = tercet.load(run, device="cpu")
    tokenizer = model.task.tokenizer
    texts, references = zip(*Dataset(model.blueprint.data, "pairs").corpus.splits["test"](), strict=True)
    marian = as_transformers(model.transformer, tokenizer)
    translator = as_ctranslate2(model.transformer, tokenizer, scratch)

    def sources() -> list[list[int]]:
        return [[*tokens, tokenizer.end] for tokens in tokenizer.encode(texts)]

    @torch.inference_mode()
    def by_transformers() -> list[str]:
        rows, outputs = sources(), [""] * len(texts)
        order = sorted(range(len(rows)), key=lambda row: len(rows[row]))
        for group in (order[start : start + PEER_BATCH] for start in range(0, len(order), PEER_BATCH)):
            tokens, real = pad([rows[row] for row in group])
            found = marian.generate(tokens, attention_mask=real, num_beams=BEAM, max_length=tokens.size(1) + 50)
            for row, own in zip(group, found.tolist(), strict=True):
                outputs[row] = tokenizer.decode(own)
        return outputs

    def by_ctranslate2() -> list[str]:
        found = translator.translate_batch(
            [list(map(str, row)) for row in sources()], max_batch_size=PEER_BATCH, beam_size=BEAM
        )
        return [tokenizer.decode(list(map(int, one.hypotheses[0]))) for one in found]

    rivals = {
        "Tercet": lambda: model.translate(texts, beam=BEAM),
        "transformers": by_transformers,
        "CTranslate2": by_ctranslate2,
    }
    outputs: dict[str, list[str]] = {}
    timed = {name: lambda _, name=name: outputs.update({name: rivals[name]()}) for name in rivals}
    seconds = in_turns(timed, rounds=3, warm_up=0)
    print("| Translator | BLEU | Seconds | Tercet's speed against it |\n|---|---|---|---|")
    for name, times in seconds.items():
        bleu = score_overlap(outputs[name], references).metrics["bleu"]
        ratio = "" if name == "Tercet" else speed_up(seconds["Tercet"], times)
        print(f"| {name} | {bleu:.1f} | {sorted(times)[1]:.1f} | {ratio} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
