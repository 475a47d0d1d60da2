"""Turning the agent's events into loaders, their epochs, and where their time goes."""
