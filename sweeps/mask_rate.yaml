# @package _global_
# Is 15% the best share to mask? Every variant is scored at task.eval_mask_rate.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3
      task: mlm_nsp
      task.mask_rate: 0.15,0.25,0.4
