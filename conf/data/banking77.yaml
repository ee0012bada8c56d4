# 13,083 questions to a bank, under 77 intents (Casanueva et al., 2020).
name: banking77
overlap: keep
batch_tokens: 512
