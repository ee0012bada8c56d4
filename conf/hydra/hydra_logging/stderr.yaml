# Hydra's default logs to stdout, which is for results.
version: 1
handlers:
  stderr: {class: logging.StreamHandler, stream: "ext://sys.stderr"}
root: {level: WARNING, handlers: [stderr]}
disable_existing_loggers: false
