"""The checks of a dataset itself: samples in two splits, samples under two labels, and classes that a split lacks.

`running` takes the steps in order. `listing` enters each split's samples in the `ledger`, `comparing` reads those that
may be copies, `findings` draws the conclusions, and `wording` prints them. `effort` limits how long all that takes.
"""
