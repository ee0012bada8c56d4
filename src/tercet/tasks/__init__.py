"""One file a task: its examples, loss, metrics, samples and predictions."""
