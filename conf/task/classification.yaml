# @package _global_
# One label for a text, a pair of texts or an image.
arch: encoder
task:
  name: classification
  _target_: tercet.tasks.classification.Classification
  freeze: false
  image_size: null
  patch_size: null
