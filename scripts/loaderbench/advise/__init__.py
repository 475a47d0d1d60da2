"""`loaderbench advise`: a race of the loaders on a sample, the advice that follows, and the export.

`session` is the whole command. `planning` makes a study of every candidate, and `race` is the loop that asks the
workflow for some of its runs at a time, as `rounds` chooses them. Nothing outside this package knows of the race.
"""
