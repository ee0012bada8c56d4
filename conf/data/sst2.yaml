# Sentences of film reviews, negative (0) or positive (1), from the Stanford Sentiment Treebank (Socher et al., 2013).
name: sst2
overlap: keep
batch_tokens: 768
