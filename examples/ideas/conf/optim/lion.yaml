# Lion (Chen et al., 2023), from another package: pip install lion-pytorch
name: lion
algorithm:
  _target_: lion_pytorch.Lion
  betas: [0.9, 0.99]
lr: 0.001
weight_decay: 0.1
warmup: 0.1
schedule: cosine
