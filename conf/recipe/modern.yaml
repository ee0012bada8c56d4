# @package _global_
# The best block that we know; docs/findings.md has the evidence. Its tuned values may improve between releases.
defaults:
  - override /pe: rope
  - override /optim: modern

recipe: modern
recipe_dropout: 0.0  # Sizes take it for `model.dropout`. Raise that for a run of many epochs.
recipe_activations: {decoder: relu2}  # The others have ReLU: squaring it gains a translator nothing, and harms BERT.
model:
  norm: pre
  norm_eps: 1.0e-5
  activation: ${oc.select:recipe_activations.${oc.select:arch,any},relu}
  bias: false
  short_conv: true
  attention_dropout: 0.0
  scale_embeddings: true
  embedding_norm: false
  embedding_offsets: causal
  head_transform: false
  logit_bias: true
  mup: true
  initialisation: modern
checkpoint:
  select: best
