# Layers that differ: `layers` names choices of this group, and is repeated over the depth.
# A choice's own settings go under its name, as in attention.window.window=16.
name: hybrid
_target_: tercet.nn.config.hybrid
layers: [deltanet, full]
