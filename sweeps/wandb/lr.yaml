# A Bayesian search for the learning rate and dropout of the demo job:
#   wandb sweep sweeps/wandb/lr.yaml, then the `wandb agent` command that it prints.
# Keep the parameters flat and dotted, since Hydra cannot read the nested form.
name: lr
program: train.py
command: ["${env}", tercet, train, study=lr_search, "${args_no_hyphens}"]
method: bayes
run_cap: 20
metric: {name: val/loss, goal: minimize}
parameters:
  optim.lr: {distribution: log_uniform_values, min: 0.002, max: 0.05}
  model.dropout: {values: [0.0, 0.1, 0.2]}
