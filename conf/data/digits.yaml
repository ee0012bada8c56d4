# The 1,797 handwritten digits that come with scikit-learn, as images of 8 by 8 pixels, for task=classification.
name: digits
overlap: keep
batch_tokens: 256
