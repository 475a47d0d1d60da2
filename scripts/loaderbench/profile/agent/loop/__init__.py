"""The training loop's side: where loaders are built, how long each batch is waited for, and what the loop does."""
