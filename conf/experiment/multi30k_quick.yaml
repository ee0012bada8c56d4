# @package _global_
# English to German in three epochs. docs/findings.md has its result.
defaults:
  - override /task: translation
  - override /data: multi30k

experiment: multi30k_quick
model:
  n_decoder_layers: 2
trainer:
  max_epochs: 3
