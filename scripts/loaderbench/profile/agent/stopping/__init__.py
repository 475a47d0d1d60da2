"""Pausing the script, and stopping it without cutting off a file."""
