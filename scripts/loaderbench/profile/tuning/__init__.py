"""Trying other loader settings in the paused script, and suggesting those that help."""
