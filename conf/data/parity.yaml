# @package _global_
# Parity (Grazzi et al., 2024): whether a string of bits has an odd number of ones.
defaults:
  - override /task: probe

data:
  name: parity
  batch_tokens: 1280
  length: 40
  vocab_size: 2
