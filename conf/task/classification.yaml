# @package _global_
# One label, several or a score, for a text, a pair of texts or an image.
arch: encoder
task:
  name: classification
  _target_: tercet.tasks.classification.Classification
  freeze: false
  problem: null  # single_label, multi_label or regression. By default the labels decide.
  image_size: null
  patch_size: null
