"""Saving a model, loading it, and using it. Needs neither Lightning nor W&B."""
