"""Showing a profile: as text in the terminal, and as a page."""
