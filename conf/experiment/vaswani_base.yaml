# @package _global_
# The base model of "Attention Is All You Need" on WMT14 English-German. Not yet reproduced.
defaults:
  - override /task: translation
  - override /data: wmt14
  - override /recipe: vaswani
  - override /size: base

experiment: vaswani_base
data:
  batch_tokens: 25000
tokenizer:
  vocab_size: 37000
trainer:
  max_steps: 100000
  device_batch_tokens: 12500
