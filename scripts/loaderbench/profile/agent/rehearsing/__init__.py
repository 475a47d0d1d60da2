"""Reading what the watch didn't reach, in a fork of the paused script."""
