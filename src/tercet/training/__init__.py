"""One run on Lightning: the module, optimiser, schedule, checkpoints and tracking."""
