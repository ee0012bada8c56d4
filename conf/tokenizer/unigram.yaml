# The unigram model of SentencePiece.
name: unigram
