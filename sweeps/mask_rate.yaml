# @package _global_
# Is 15% the best share to mask? Every variant is scored at task.eval_mask_rate.
defaults:
  - override /task: mlm_nsp

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3
      task.mask_rate: 0.15,0.25,0.4
