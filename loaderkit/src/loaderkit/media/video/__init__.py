"""Video: files, and the clips that are taken from them."""
