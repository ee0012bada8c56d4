# 56 episodes of an expert on Pendulum-v1, from the imitation library.
name: pendulum
overlap: keep
batch_tokens: 512
