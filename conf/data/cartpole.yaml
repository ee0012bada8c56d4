# 57 episodes of an expert on CartPole-v1, from the imitation library.
name: cartpole
batch_tokens: 512
