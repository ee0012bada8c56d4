"""BPE, unigram and character tokenizers on SentencePiece, set up to lose nothing."""

import io
from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from tercet.errors import InputError
from tercet.text.tokenizer import Span, Tokenizer, composed

SPACE_MARK = "▁"  # SentencePiece writes a space so, and would decode a literal one as a space.
_UNKNOWN_MARK = "▅"  # Its trainer skips every line that holds one.
_LEAST_COVERAGE = 0.98  # SentencePiece takes no less.
_RESERVED = 256 + 6  # Bytes, special tokens and the newline.


class SentencePiece(Tokenizer):
    file_name = "tokenizer.model"
    lossless = True

    def __init__(self, serialised: bytes) -> None:
        super().__init__(serialised)
        self._processor = SentencePieceProcessor(model_proto=serialised)
        self.size = self._processor.get_piece_size()
        self.pad, self.unknown, self.start, self.end, self.mask = self._processor.piece_to_id(
            ["<pad>", "<unk>", "<s>", "</s>", "[MASK]"]
        )
        self.fallbacks = self._processor.piece_to_id([f"<0x{byte:02X}>" for byte in range(256)])
        self._space_mark_bytes = [self.fallbacks[byte] for byte in SPACE_MARK.encode()]

    @classmethod
    def train(cls, lines: list[str], kind: str, vocab_size: int, running_text: bool) -> "SentencePiece":
        """Sentences get a space in front, so that a first word has its usual pieces. Running text stays as it is."""
        model = io.BytesIO()
        SentencePieceTrainer.train(
            sentence_iterator=(line.replace(_UNKNOWN_MARK, " ") for line in lines),
            model_writer=model,
            model_type=kind,
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            character_coverage=_coverage(lines, vocab_size),
            byte_fallback=True,
            normalization_rule_name="identity",  # The default, NFKC, rewrites ㅋㅋ and x².
            remove_extra_whitespaces=False,
            add_dummy_prefix=kind != "char" and not running_text,
            user_defined_symbols=["\n"],
            control_symbols=["[MASK]"],
            pad_id=0,
            unk_id=1,
            bos_id=2,
            eos_id=3,
            num_threads=4,  # A constant, because unigram's vocabulary depends on it.
            minloglevel=2,
        )
        return cls(model.getvalue())

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        parts = [composed(text).partition(SPACE_MARK) for text in texts]
        encoded: list[list[int]] = self._processor.encode([head for head, _, _ in parts])
        for tokens, (_, mark, tail) in zip(encoded, parts, strict=True):
            if mark:
                tokens += self.encode_rest(mark + tail)
        return encoded

    def encode_rest(self, text: str) -> list[int]:
        tokens, *others = map(self._encode_mid_text, composed(text).split(SPACE_MARK))
        for other in others:
            tokens += self._space_mark_bytes + other
        return tokens

    def _encode_mid_text(self, text: str) -> list[int]:
        """A newline in front, which merges with nothing, takes the space that SentencePiece puts before a text."""
        tokens: list[int] = self._processor.encode("\n" + text)
        return tokens[tokens.index(self._processor.piece_to_id("\n")) + 1 :]

    def locate(self, text: str) -> tuple[list[int], list[Span]]:
        """Nothing is lost, so the tokens' bytes add up to the text's, but for a space in front."""
        [tokens] = self.encode([text])
        sizes = [1 if self._processor.is_byte(token) else len(self.label(token).encode()) for token in tokens]
        owners = [index for index, character in enumerate(text) for _ in character.encode()]
        edges = [max(0, edge) for edge in accumulate(sizes, initial=len(owners) - sum(sizes))]
        return tokens, [(owners[start], owners[end - 1] + 1 if end else 0) for start, end in pairwise(edges)]

    def decode(self, tokens: Sequence[int]) -> str:
        return self._processor.decode(list(tokens))

    def pieces(self) -> list[tuple[str, float]]:
        """The vocabulary, with each piece's score."""
        return [(self._processor.id_to_piece(token), self._processor.get_score(token)) for token in range(self.size)]

    def label(self, token: int) -> str:
        return self._processor.id_to_piece(token).replace(SPACE_MARK, " ")


def _coverage(lines: list[str], vocab_size: int) -> float:
    """The share of the text whose characters fit in three quarters of the vocabulary. The rest is spelt in bytes."""
    counts: Counter[str] = Counter()
    for line in lines:
        counts.update(line)
    total = counts.total()
    shares = [covered / total for covered in accumulate(sorted(counts.values(), reverse=True))]
    needed = bisect(shares, _LEAST_COVERAGE) + 1
    if vocab_size < (least := _RESERVED + needed * 4 // 3 + 4):
        raise InputError(
            f"tokenizer.vocab_size={vocab_size} cannot hold this corpus's characters and the 256 bytes. "
            f"Raise it to at least {least}."
        )
    return shares[: (vocab_size - _RESERVED) * 3 // 4][-1]
