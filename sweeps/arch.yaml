# @package _global_
# Which architecture? Data, tokenizer, batches and steps stay the same, and so does the number of parameters: a single
# stack gets the layers of both, and widens its feed-forward layers by what cross-attention would have held.
recipe_activations: {decoder: relu}  # recipe=modern would square it in the decoder alone.
model:
  n_decoder_layers: null
  embedding_offsets: false  # recipe=modern would give the encoder none, and the others some.
rows:
  enc_dec:
    arch: enc_dec
  decoder:
    arch: decoder
    model: &single
      n_layers: x2
      d_ff: ${plus:${model.d_ff},${model.d_model}}
  encoder:
    arch: encoder
    model: *single
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 1,2,3
      row: enc_dec,decoder,encoder
