# @package _global_
# Copying (Jelassi et al., 2024): a random string of up to half the length, and then the same again.
defaults:
  - override /task: probe

data:
  name: copy
  batch_tokens: 1024
  length: 32
  vocab_size: 128
