# @package _global_
# Pairs of sentences. The numbers are those of Vaswani et al.
arch: enc_dec
task:
  name: translation
  _target_: tercet.tasks.translation.Translation
  label_smoothing: 0.1
  beam: 4
  length_penalty: 0.6
  max_output: null
