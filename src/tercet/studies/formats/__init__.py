"""A report as text, as files, and on W&B."""
