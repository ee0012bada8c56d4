"""Using a trained model. Needs neither Lightning nor W&B."""
