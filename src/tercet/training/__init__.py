"""One run on Lightning: the module, the optimiser, callbacks, checkpoints and the W&B logger."""
