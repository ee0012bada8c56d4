"""Images, audio and episodes, as sequences of vectors."""
