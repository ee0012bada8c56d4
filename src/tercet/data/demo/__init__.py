"""The synthetic corpora, which need no download."""
