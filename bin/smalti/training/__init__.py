"""Training examples, the trainer, evaluation and saliency."""
