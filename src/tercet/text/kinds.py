"""Training and loading a tokenizer of any kind."""

import random
from collections.abc import Iterable
from pathlib import Path

from tercet.errors import InputError
from tercet.text.bilingual import Bilingual
from tercet.text.huggingface import Pretrained, WordPiece
from tercet.text.sentencepiece import SentencePiece
from tercet.text.symbols import Symbols
from tercet.text.tokenizer import NoTokenizer, Tokenizer, composed

SAMPLE_LINES = 500_000
_LINE_CHARACTERS = 1000  # SentencePiece skips lines of over 4,192 bytes, and a character takes up to four.


def train_tokenizer(
    texts: Iterable[str], kind: str, vocab_size: int, lowercase: bool = False, running_text: bool = False
) -> Tokenizer:
    """The same texts always give the same tokenizer."""
    lines = _sample(texts)
    if not lines:
        raise InputError("The training data holds no text. Check data.train, and data.source if it names a column.")
    if kind == "wordpiece":
        return WordPiece.train(lines, vocab_size, lowercase)
    return SentencePiece.train(lines, kind, vocab_size, running_text)


def load_tokenizer(folder: Path) -> Tokenizer:
    for kind in (SentencePiece, WordPiece, Pretrained, Bilingual, Symbols, NoTokenizer):
        path = folder / kind.file_name
        if path.is_file():
            try:
                return kind(path.read_bytes())
            except Exception as error:  # `tokenizers` raises nothing narrower.
                raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None
    raise InputError(f"{folder} holds no tokenizer. Copy the whole folder, not a part of it.")


def kind_of(tokenizer: Tokenizer) -> str:
    """As `tokenizer=` names it. A unigram model's scores are log-probabilities, and those of BPE count its merges."""
    if not isinstance(tokenizer, SentencePiece):
        return "wordpiece" if isinstance(tokenizer, WordPiece) else "pretrained"
    reserved = {*tokenizer.specials, *tokenizer.fallbacks}
    scores = [
        score for token, (piece, score) in enumerate(tokenizer.pieces()) if len(piece) > 1 and token not in reserved
    ]
    return "char" if not scores else "bpe" if all(score.is_integer() for score in scores) else "unigram"


def _sample(texts: Iterable[str]) -> list[str]:
    """A uniform sample of the lines, by reservoir, so that memory does not grow with the corpus."""
    lines = (
        line[start : start + _LINE_CHARACTERS]
        for text in texts
        for line in composed(text).split("\n")
        if line.strip()
        for start in range(0, len(line), _LINE_CHARACTERS)
    )
    rng = random.Random(0)
    sample: list[str] = []
    for seen, line in enumerate(lines):
        if seen < SAMPLE_LINES:
            sample.append(line)
        elif (slot := int(rng.random() * (seen + 1))) < SAMPLE_LINES:
            sample[slot] = line
    return sample
