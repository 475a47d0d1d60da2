"""Audited benchmarks of PyTorch data loaders."""
