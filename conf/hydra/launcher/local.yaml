# A study's jobs side by side on this machine.
_target_: hydra_plugins.tercet_plugins.LocalLauncher
n_jobs: null  # How many at a time. By default, as many as the cores and the memory allow.
