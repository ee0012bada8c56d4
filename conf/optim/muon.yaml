# Muon for the blocks' matrices and AdamW for the rest: warm up, hold, then decay in a straight line.
name: muon
muon: true
lr: 0.012
adam_lr_share: 0.75
betas: [0.9, 0.95]
eps: 1.0e-8
weight_decay: 0.1
schedule: linear
warmup: 0.03
decay_share: 0.8
