# @package _global_
# BERT's pre-training: masked tokens, and next-sentence prediction.
arch: encoder
task:
  name: mlm_nsp
  _target_: tercet.tasks.mlm_nsp.MaskedModelling
  mask_rate: 0.15
  eval_mask_rate: 0.15
  nsp: true
