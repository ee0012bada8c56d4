# @package _global_
# Does the verdict survive scale? Whatever else the command varies is compared at five widths, up to that of `size`.
model:
  mup: true  # So that one learning rate suits every rung.
decide:
  metric: loss
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3
      rung: 0.25,0.375,0.5,0.75,1
