# @package _global_
# A transcript for an audio file.
arch: enc_dec
task:
  name: speech
  _target_: tercet.tasks.speech.Transcription
  label_smoothing: 0.1
  beam: 4
  length_penalty: 0.6
  n_mels: 40
  subsampling: 8
  max_seconds: 30
  max_output: null
