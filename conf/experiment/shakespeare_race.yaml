# @package _global_
# The quickest way that we know to nanoGPT's validation loss of 1.88. docs/performance.md has the race.
defaults:
  - override /task: lm
  - override /data: tinyshakespeare
  - override /tokenizer: char
  - override /recipe: modern

experiment: shakespeare_race
model:
  d_model: 96
  n_heads: 2
  n_layers: 2
  d_ff: 384
optim:
  lr: 0.03
trainer:
  max_steps: 145
  val_every_n_steps: ${trainer.max_steps}
