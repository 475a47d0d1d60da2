"""The ways in which a dataset can be laid out. Each module here is one value of a dataset's `kind`.

A layout's module has:

- `ABOUT`: the general `keys` that the layout takes, their `defaults`, the schema of the layout's `own` keys, and the
  `packages` that an export of it needs. `"packed": True` says that each of its files holds many samples.
- `recognise(tree)` and `index(tree, source)`, if it reads a user's files. The first says how likely it is that the
  files have this layout, and the second lists the samples of one split, with an `Account` of the files that it
  explains.
- `build(source, importer)`, if it generates or unpacks its samples.
- `SUFFIXES` or `claims(tree, file)`, if the user's path may name one of its files and not a folder. `claims` looks
  into the file, and goes first.

The folders here are not layouts. They hold the code that the layouts are built from.

In all of them, `tree` is the user's folder or bucket, and a *key* is one of the dataset's settings, such as `split`.
`source.own` has the keys that are specific to the layout. If the files can be read in several ways, a layout raises
`Unclear`, which asks the user which way is meant.
"""
