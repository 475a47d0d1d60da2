"""The version of each part of the measuring method. Raising one makes every result that rests on it due again.

Loaders and transforms need no version, as their code is part of their jobs' digests. For all other code that decides
a result, tests/test_method.py asks for a decision whenever it changes.
"""

DATASETS = 3  # fetching, generating and scanning; everything rests on it
SHRINKING = 1
STORES = 2  # what the loaders' writers share
AUDITS = 4
RESUMING = 1
TIMING = 4  # the window, the turns, the consumers, the emulated link, and what the loaders share when they read
CEILINGS = 5
