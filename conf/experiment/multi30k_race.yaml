# @package _global_
# The quickest way that we know to 30 BLEU on validation, from English to German. docs/performance.md has the race.
defaults:
  - override /task: translation
  - override /data: multi30k
  - override /recipe: modern

experiment: multi30k_race
model:
  d_model: 96
  n_heads: 2
  n_layers: 2
  d_ff: 256
optim:
  lr: 0.03
task:
  length_penalty: 1.5
data:
  batch_tokens: 1000
trainer:
  max_steps: 620
  softmax_negatives: 512
  val_every_n_steps: ${trainer.max_steps}
