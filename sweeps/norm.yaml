# @package _global_
# Layer norm after each sublayer, as in the paper, or before it?
optim:
  warmup: 0.04
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3
      model.norm: post,pre
