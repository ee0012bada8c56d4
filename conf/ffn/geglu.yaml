# A gated layer (Shazeer, 2020), as in T5 1.1. It has three matrices of model.d_ff, where mlp has two.
name: geglu
_target_: tercet.nn.block.GatedFeedForward
activation: gelu_tanh
