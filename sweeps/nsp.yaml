# @package _global_
# Does next-sentence prediction help BERT? Both variants read the same sentence pairs.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3
      task: mlm_nsp
      task.nsp: true,false
