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
  score_mean: null  # Scores are learnt as (score - mean) / scale. By default those of the training scores.
  score_scale: null
  decimal_comma: null  # Whether the score 1,250 is 1.25. By default the other scores show it.
