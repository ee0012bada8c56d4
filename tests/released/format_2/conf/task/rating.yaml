# @package _global_
# conf/task/rating.yaml
arch: encoder
task:
  name: rating
  _target_: rating.Rating
  scale: 5.0
