"""Checking what a loader delivers. NumPy and Pillow only, and none of the loaders' own transform code."""
