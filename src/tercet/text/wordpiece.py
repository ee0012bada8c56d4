"""BERT's tokenizer, on Hugging Face `tokenizers`. It respaces punctuation and has unknown words, so it is lossy."""

from collections.abc import Sequence

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from tercet.text.tokenizer import Tokenizer, composed

_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


class WordPiece(Tokenizer):
    file_name = "tokenizer.json"
    lossless = False

    def __init__(self, serialised: bytes) -> None:
        super().__init__(serialised)
        self._backend = tokenizers.Tokenizer.from_buffer(serialised)
        self._backend.encode_special_tokens = True  # Keeps a literal "[MASK]" text. The file does not store this.
        self.size = self._backend.get_vocab_size()
        vocabulary = self._backend.get_vocab()
        self.pad, self.unknown, self.start, self.end, self.mask = (vocabulary[token] for token in _SPECIALS)
        self.fallbacks = [self.unknown]

    @classmethod
    def train(cls, lines: list[str], vocab_size: int, lowercase: bool) -> "WordPiece":
        draft = _backend({}, lowercase)
        # The trainer numbers the "##x" pieces in hash order, and breaks ties by number. Numbering them beforehand,
        # which only special tokens allow, makes it deterministic.
        characters = set(draft.normalizer.normalize_str("".join(set().union(*lines)))) - {" "}
        numbered = _SPECIALS + [f"##{character}" for character in sorted(characters)]
        trainer = trainers.WordPieceTrainer(vocab_size=vocab_size, special_tokens=numbered, show_progress=False)
        draft.train_from_iterator(lines, trainer)

        final = _backend(draft.get_vocab(), lowercase)
        final.add_special_tokens(_SPECIALS)
        return cls(final.to_str().encode())

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = self._backend.encode_batch_fast([composed(text) for text in texts], add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def encode_rest(self, text: str) -> list[int]:
        return self.encode([text])[0]

    def decode(self, tokens: Sequence[int]) -> str:
        return self._backend.decode(list(tokens))

    def label(self, token: int) -> str:
        return str(self._backend.id_to_token(token))


def _backend(vocabulary: dict[str, int], lowercase: bool) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    # Stripping accents, which lower-casing does by default, would split Hangul into jamo.
    backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=False)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    return backend
