# @package _global_
# A character model on 0.8 million tokens. docs/findings.md has its result.
defaults:
  - override /task: lm
  - override /data: tinyshakespeare
  - override /tokenizer: char
  - override /pe: rope

experiment: shakespeare_quick
model:
  dropout: 0.0  # It sees no text twice.
trainer:
  max_steps: 780
  val_every_n_steps: 195
