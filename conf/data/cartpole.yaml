# 57 episodes of an expert on CartPole-v1, from the imitation library.
name: cartpole
overlap: keep
batch_tokens: 512
