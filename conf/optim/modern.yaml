# optim=muon as tuned for recipe=modern: shorter memories, a later decay, slower embeddings and quicker gains.
defaults:
  - muon
  - _self_

name: modern
lr: 0.02
momentum: 0.88
betas: [0.8, 0.95]
adam_lr_share: 0.4
gain_lr_share: 5.0
decay_share: 0.6
