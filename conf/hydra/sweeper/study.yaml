_target_: hydra_plugins.tercet_sweeper.StudySweeper
max_batch_size: null
params: null
