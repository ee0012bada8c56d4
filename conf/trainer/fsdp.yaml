# As ddp, with weights, gradients and optimiser state sharded block by block.
defaults:
  - auto

strategy: fsdp
