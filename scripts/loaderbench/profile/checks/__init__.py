"""The checks of whether a loader delivers the right data.

Each has a module in one of the folders here, and returns an `Outcome`. `all_checks` runs them.
"""
