"""BLEU and chrF of detokenised text. sacreBLEU computes them: the versions in torchmetrics give other scores."""

import re
from collections.abc import Sequence

from tercet.tasks.base import Scores

UNSPACED = re.compile("[가-힣ぁ-ヿ一-鿿]")


def score_overlap(outputs: Sequence[str], references: Sequence[str]) -> Scores:
    from sacrebleu.metrics import BLEU, CHRF  # Here, so that translating does not wait for it.

    if len(outputs) != len(references):  # sacreBLEU would score the shorter list, and say nothing.
        raise ValueError(f"{len(outputs)} outputs for {len(references)} references")
    # A Korean word carries its particles, and Chinese and Japanese have no spaces. There BLEU counts characters.
    by_character = 2 * sum(bool(UNSPACED.search(reference)) for reference in references) > len(references)
    scorers = {"bleu": BLEU(tokenize="char" if by_character else "13a", force=True), "chrf": CHRF()}
    return Scores(
        {name: scorer.corpus_score(outputs, [references]).score for name, scorer in scorers.items()},
        {name: str(scorer.get_signature()) for name, scorer in scorers.items()},
    )
