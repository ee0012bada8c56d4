"""BERT's tokenizer, on Hugging Face `tokenizers`. It respaces punctuation and has unknown words, so it is lossy."""

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from tercet.text.backed import Backed

_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


class WordPiece(Backed):
    file_name = "tokenizer.json"

    def __init__(self, serialised: bytes) -> None:
        super().__init__(serialised)
        self._use(tokenizers.Tokenizer.from_buffer(serialised), _SPECIALS)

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


def _backend(vocabulary: dict[str, int], lowercase: bool) -> tokenizers.Tokenizer:
    backend = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    # Stripping accents, which lower-casing does by default, would split Hangul into jamo.
    backend.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=False)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    return backend
