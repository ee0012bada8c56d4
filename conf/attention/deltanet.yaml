# The gated delta rule (Yang, Kautz and Hatamizadeh, 2024): a state of fixed size, in which a token replaces a value.
name: deltanet
_target_: tercet.nn.linear_attention.GatedDeltaNet
convolution: 4  # How many tokens a short convolution of queries, keys and values spans. 0 leaves it out.
negative_eigenvalues: false  # true lets a token flip the state's sign, which parity needs (Grazzi et al., 2024).
