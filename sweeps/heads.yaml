# @package _global_
# How many heads? Each is d_model / n_heads wide, so parameters and compute stay the same (Table 3, rows A).
optim:
  warmup: 0.04
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3
      model.n_heads: 1,4,8,16
