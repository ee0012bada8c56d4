# @package _global_
# The architecture that the task names as its natural one.
defaults:
  - /task: translation
