# A trained table of model.max_length rows, added to the embeddings.
name: learned
_target_: tercet.nn.positions.Learned
