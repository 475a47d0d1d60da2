"""Trying other settings in the paused script, and recording the losses for `--verify`."""
