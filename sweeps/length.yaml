# @package _global_
# Train short, test long. Vaswani et al. chose sinusoids in the hope that they would extrapolate.
defaults:
  - override /task: lm

optim:
  warmup: 0.04
data:
  eval_lengths: ["${times:${data.length},2}", "${times:${data.length},4}"]
model:
  max_length: ${times:${data.length},4}  # A learned table's further rows are never trained.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3
      pe: sinusoidal,learned,rope,alibi,none
