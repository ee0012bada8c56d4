"""Hugging Face models in and out. It reads and writes their files, and needs no `transformers`."""
