"""Trying other loader settings in the paused script, and suggesting those that help.

`search` chooses the settings to try, and `emulation` times them. `harmful_settings` rules out those that would change
the data, and `suggestions` words the rest for the user. `loaderkit_trials` has what the trials of loaderkit need.
"""
