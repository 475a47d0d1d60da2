"""Naming the Dataset's transform and files, for the `advise` command that a profile prints."""
