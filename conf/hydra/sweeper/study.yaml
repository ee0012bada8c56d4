_target_: hydra_plugins.tercet_plugins.StudySweeper
params: null
