name: sigmoid
_target_: sigmoid.SigmoidAttention
offset: -3.0
