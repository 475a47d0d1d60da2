"""One module per kind of dataset.

Each has `ABOUT` (the `keys` that it takes, their `defaults`, and the schema of its `own` keys) and
`build(source, importer)`. One that reads a user's folder also has `classes(source)` and `files(source)`.
"""
