"""The loaders that a training script iterates over."""
