# @package _global_
# The quickest way that we know to 30 BLEU on validation. docs/performance.md has the race.
defaults:
  - override /task: translation
  - override /data: multi30k
  - override /recipe: modern

experiment: multi30k_race
model:
  d_model: 96
  n_layers: 2
  n_decoder_layers: 1
task:
  length_penalty: 1.5
trainer:
  max_steps: 300
  val_every_n_steps: ${trainer.max_steps}
