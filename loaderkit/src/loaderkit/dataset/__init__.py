"""A dataset: the list of its samples, checking them, shrinking them, and the stores converted from them."""
