# Lightning's CSV logger, into csv/metrics.csv of the run folder.
name: csv
_target_: pytorch_lightning.loggers.CSVLogger
version: ""
