"""Turning the agent's events into loaders, their epochs, and where their time goes.

`recording` reads the events into the types of `loaders`, and `roles` tells training from validation. `loop_timing`
times the loop, and `batch_costs` the workers. `loader_profile` puts those figures and the checks' findings together.
"""
