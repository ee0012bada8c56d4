# @package _global_
# Synthetic data for every task, with no download. Its text is English and Korean from a small grammar.
data:
  name: demo
  overlap: keep
  source: en
  target: ko
  batch_tokens: 768
  length: 64
tokenizer:
  vocab_size: 700
