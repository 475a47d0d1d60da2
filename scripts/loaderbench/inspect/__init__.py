"""How a path would be read, from a quick look at it."""
