# @package _global_
# Running text, each token predicted from those before it.
arch: decoder
task:
  name: lm
  _target_: tercet.tasks.lm.LanguageModelling
  label_smoothing: 0.0
