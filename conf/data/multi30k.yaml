# @package _global_
# 29,000 image captions in English, German and French (Elliott et al., 2016). The test split is test2016.
data:
  name: multi30k
  overlap: keep
  source: en
  target: de
tokenizer:
  vocab_size: 4000
