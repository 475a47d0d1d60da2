"""One module per kind of dataset.

Each has `ABOUT`: the `keys` that it takes, their `defaults`, the schema of its `own` keys, and the `packages` that an
export of it needs. One that reads a user's files has `recognise(tree)` and `index(tree, source)`. One that generates
or unpacks its images has `build(source, importer)`. One for another medium has `claims(tree, file)`, for a path that
names a file.
"""
