# @package _global_
# A text for an image.
arch: enc_dec
task:
  name: caption
  _target_: tercet.tasks.caption.Captioning
  label_smoothing: 0.1
  beam: 4
  length_penalty: 0.6
  image_size: null
  patch_size: null
  max_output: null
