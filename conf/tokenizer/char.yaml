# One token for each character. vocab_size is only an upper limit.
name: char
