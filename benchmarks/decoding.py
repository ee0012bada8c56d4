"""Beam-4 translation of test2016 beside the peers, with the same weights."""

import os
import statistics
from collections.abc import Iterator

import tercet
from peers import PEER_BATCH, as_ctranslate2, as_transformers, transformers_translate
from races import train
from tercet.allocator import keep_memory
from tercet.data.dataset import Dataset
from tercet.metrics import score_overlap
from timing import Row, in_turns, plan_of, speed_up

BEAM = 4


def beam_search() -> Iterator[Row]:
    """With the run that $TRANSLATOR names, or else with a new one of `experiment=multi30k_quick`."""
    keep_memory()
    run = os.environ.get("TRANSLATOR")
    model = tercet.load(run, device="cpu") if run else train(plan_of("experiment=multi30k_quick"))[0]
    tokenizer = model.task.tokenizer
    texts, references = zip(*Dataset(model.spec.data, "pairs").corpus.splits["test"](), strict=True)
    marian = as_transformers(model)
    translator, pieces = as_ctranslate2(model), [piece for piece, _ in tokenizer.pieces()]
    numbers = {piece: token for token, piece in enumerate(pieces)}

    def by_ctranslate2() -> list[str]:
        rows = [[pieces[token] for token in [*tokens, tokenizer.end]] for tokens in tokenizer.encode(texts)]
        found = translator.translate_batch(rows, max_batch_size=PEER_BATCH, beam_size=BEAM)
        return [tokenizer.decode([numbers[piece] for piece in one.hypotheses[0]]) for one in found]

    rivals = {
        "Tercet": lambda: model.translate(texts, beam=BEAM),
        "`transformers`": lambda: transformers_translate(marian, tokenizer, texts, BEAM),
        "CTranslate2": by_ctranslate2,
    }
    outputs: dict[str, list[str]] = {}
    seconds = in_turns({name: lambda _, name=name: outputs.update({name: rivals[name]()}) for name in rivals}, 3, 0)
    bleu = {name: score_overlap(found, references).metrics["bleu"] for name, found in outputs.items()}
    yield Row("Beam 4 on test2016: Tercet", f"{statistics.median(seconds['Tercet']):.1f} s, {bleu['Tercet']:.1f} BLEU")
    for name in ("`transformers`", "CTranslate2"):
        ratio = speed_up(seconds["Tercet"], seconds[name])
        yield Row(f"Beam 4: speed against {name}", f"{ratio}; it has {bleu[name]:.1f} BLEU")
