# English Wikipedia, through Hugging Face datasets.
name: wikipedia
overlap: keep
path: wikimedia/wikipedia
subset: "20231101.en"
source: text
batch_tokens: 32768
