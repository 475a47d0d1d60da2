"""The audit of stopping and resuming. docs/resuming.md explains it."""
