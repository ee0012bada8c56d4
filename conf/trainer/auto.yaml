# Every GPU in sight, with DDP if there are several, or else the CPU.
strategy: auto
accelerator: auto
devices: auto
num_nodes: 1
precision: auto
max_steps: null
max_epochs: null
patience: null
max_time: null
val_every_n_steps: null
log_every_n_steps: 10
accumulate_grad_batches: 1
device_batch_tokens: null
activation_checkpointing: false
compile: auto
deterministic: false
