# @package _global_
# Cloning an expert's actions from its episodes.
arch: decoder
task:
  name: action
  _target_: tercet.tasks.action.Cloning
  freeze: false
  history: 8
  env: null
  episodes: 100
