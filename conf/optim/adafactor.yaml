# T5's optimiser. Adafactor caps its rate at 1/√step by itself, which makes the paper's 1/√max(step, 10,000).
name: adafactor
algorithm:
  _target_: torch.optim.Adafactor
lr: 0.01
warmup: 0
decay_share: 0.0
