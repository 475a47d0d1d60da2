"""The loaders that a training script iterates over. Start at `recipe.py`, which makes them."""
