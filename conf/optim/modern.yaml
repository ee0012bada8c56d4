# optim=muon as tuned for recipe=modern: a shorter memory, a later decay, and a lower rate for the embeddings.
defaults:
  - muon
  - _self_

name: modern
lr: 0.02
momentum: 0.88
adam_lr_share: 0.4
decay_share: 0.6
