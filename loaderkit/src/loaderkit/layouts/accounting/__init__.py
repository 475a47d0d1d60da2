"""Finding what a reading leaves over. A reading is only trusted if it accounts for the files and lists that are there.

Each layout states an `Account` of what it reads, and `leftovers` compares that with the files near the root. `pairs`
finds samples that belong to other samples, as masks do, with the help of `likeness`. `lists` finds the lists that name
samples.
"""
