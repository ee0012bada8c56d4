# The grid of sweep=pe, for agents on several machines to share.
name: pe
program: train.py
command: ["${env}", tercet, train, study=pe, optim.warmup=0.04, "${args_no_hyphens}"]
method: grid
metric: {name: val/loss, goal: minimize}
parameters:
  pe: {values: [sinusoidal, learned, rope, alibi, none]}
  seed: {values: [1, 2, 3]}
