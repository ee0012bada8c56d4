# Lightning's TensorBoard logger, into tensorboard/ of the run folder. It needs the extra of that name.
name: tensorboard
_target_: pytorch_lightning.loggers.TensorBoardLogger
version: ""
default_hp_metric: false
purge_step: 0  # A resumed run logs its whole history again, which replaces the old events.
