"""Evidence for the checks of the batches' values."""
