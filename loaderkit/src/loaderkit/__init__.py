"""Fast, audited data loading for PyTorch."""
