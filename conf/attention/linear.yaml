# Gated linear attention (Yang et al., 2023): a state of fixed size, which each token adds to and partly forgets.
name: linear
_target_: tercet.nn.linear_attention.GatedLinearAttention
convolution: 0  # How many tokens a short convolution of queries, keys and values spans. The paper has none.
