"""The loaders that a training script iterates over. Start at `recipe.py`, which makes them.

`Recipe.make_loader` checks its arguments (call.py), finds the data and its split (opening.py, choosing.py), and wraps
the library's feed in a `Loader` (loader.py) or a `ResumableLoader` (resuming.py). Validation data is always read
through PyTorch's DataLoader (validation.py).
"""
