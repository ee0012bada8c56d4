"""BLEU and chrF of detokenised text. sacreBLEU computes them: the versions in torchmetrics give other scores."""

import json
import re
from collections.abc import Sequence

import torch
from sacrebleu.metrics import BLEU, CHRF
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from tercet.tasks.base import Scores

_UNSPACED = re.compile("[가-힣ぁ-ヿ一-鿿]")


def score_overlap(outputs: Sequence[str], references: Sequence[str]) -> Scores:
    if len(outputs) != len(references):  # sacreBLEU would score the shorter list, and say nothing.
        raise ValueError(f"{len(outputs)} outputs for {len(references)} references")
    # A Korean word carries its particles, and Chinese and Japanese have no spaces. There BLEU counts characters.
    by_character = 2 * sum(bool(_UNSPACED.search(reference)) for reference in references) > len(references)
    scorers = {"bleu": BLEU(tokenize="char" if by_character else "13a", force=True), "chrf": CHRF()}
    return Scores(
        {name: scorer.corpus_score(outputs, [references]).score for name, scorer in scorers.items()},
        {name: str(scorer.get_signature()) for name, scorer in scorers.items()},
    )


class Overlap(Metric):
    """Gathers every rank's text, since a corpus's BLEU is no mean over its parts. Each rank must update it."""

    lines: list[Tensor]  # JSON lines in UTF-8: only tensors travel between ranks.

    def __init__(self) -> None:
        super().__init__()
        self.add_state("lines", [], dist_reduce_fx="cat")

    def update(self, outputs: Sequence[str], references: Sequence[str]) -> None:
        line = json.dumps(list(zip(outputs, references, strict=True))) + "\n"
        self.lines.append(torch.frombuffer(bytearray(line.encode()), dtype=torch.uint8))

    def compute(self) -> Scores:
        lines = dim_zero_cat(self.lines).numpy().tobytes().splitlines()
        outputs, references = zip(*(pair for line in lines for pair in json.loads(line)), strict=True)
        return score_overlap(outputs, references)
