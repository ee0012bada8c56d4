# Fixed sines and cosines, added to the embeddings (Vaswani et al., 2017).
name: sinusoidal
_target_: tercet.nn.positions.Sinusoidal
base: 10000
