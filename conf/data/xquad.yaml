# 1,190 English questions from SQuAD (Artetxe et al., 2020), split here by article.
name: xquad
overlap: keep
length: 256
batch_tokens: 2048
