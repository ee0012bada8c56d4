# @package _global_
# Which position encoding? Vaswani et al. found learned positions and sinusoids nearly identical.
optim:
  warmup: 0.04  # A share of the run, as 4,000 of the paper's 100,000 steps, so that recipe=vaswani suits any budget.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3  # First, so that a half-finished study holds whole pairs.
      pe: sinusoidal,learned,rope,alibi,none
