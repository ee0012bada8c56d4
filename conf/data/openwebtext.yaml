# An open copy of GPT-2's training text (Gokaslan and Cohen, 2019), through Hugging Face datasets.
name: openwebtext
overlap: keep
path: Skylion007/openwebtext
source: text
batch_tokens: 32768
