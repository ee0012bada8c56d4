# BERT's tokenizer. It cannot give every text back as it was.
name: wordpiece
