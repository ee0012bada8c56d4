"""Where records come from: the user's files, a named corpus, or the Hugging Face hub."""
