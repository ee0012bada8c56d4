# @package _global_
# Does next-sentence prediction help BERT? Both variants read the same sentence pairs.
defaults:
  - override /task: mlm_nsp

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3
      task.nsp: true,false
