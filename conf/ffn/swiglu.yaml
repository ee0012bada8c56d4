# A gated layer (Shazeer, 2020), as in Llama. It has three matrices of model.d_ff, where mlp has two.
name: swiglu
_target_: tercet.nn.block.GatedFeedForward
activation: silu
