"""How a path would be read, from a quick look at it.

`recognising` finds the layout, `opening` checks some samples, `survey` gathers the facts, and `wording` prints them.
`checks/` then looks for faults in the dataset itself.
"""
