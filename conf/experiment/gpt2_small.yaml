# @package _global_
# GPT-2 small on OpenWebText, with the budget of nanoGPT's reproduction. Not yet reproduced.
# The tokenizer is our own BPE of the same size, so compare bits per byte, not losses.
defaults:
  - override /task: lm
  - override /data: openwebtext
  - override /recipe: gpt2
  - override /size: gpt2

experiment: gpt2_small
model:
  dropout: 0.0
data:
  length: 1024
  batch_tokens: 491520
tokenizer:
  vocab_size: 50257
trainer:
  max_steps: 600000
  device_batch_tokens: 12288
