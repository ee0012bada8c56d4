# Centres and scales (Ba et al., 2016). model.norm says where it stands.
name: layernorm
_target_: tercet.nn.layers.LayerNorm
