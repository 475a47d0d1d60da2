"""Timing a loader: the loop, its window, and what is measured beside it."""
