# 1.1 million characters of Shakespeare. The last tenth is for validation, and there is no test split.
name: tinyshakespeare
overlap: keep
length: 64
batch_tokens: 1024
