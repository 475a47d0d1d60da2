"""The version of each part of the measuring method. Raise one whenever a change of code can alter a result.

Every result that rests on that part is then out of date, and is measured again. Loaders and transforms need no version,
as their code is part of their jobs' digests.
"""

DATASETS = 6  # fetching, generating and scanning; everything rests on it
SHRINKING = 1
STORES = 2  # what the loaders' writers share
AUDITS = 7
RESUMING = 3
# The window, the interleaving, the consumers, the emulated link, our DataLoader, and what loaders share when they read.
TIMING = 7
CEILINGS = 8
