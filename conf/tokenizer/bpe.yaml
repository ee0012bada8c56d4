# Byte-pair encoding, by SentencePiece.
name: bpe
