# @package _global_
# The big model of "Attention Is All You Need" on WMT14 English-German. Not yet reproduced.
defaults:
  - override /task: translation
  - override /data: wmt14
  - override /recipe: vaswani
  - override /size: big

experiment: vaswani_big
data:
  batch_tokens: 25000
tokenizer:
  vocab_size: 37000
trainer:
  max_steps: 300000
  device_batch_tokens: 6250
checkpoint:
  average_last: 20
  average_every_n_steps: 600  # The paper's 10 minutes, at its one step a second.
