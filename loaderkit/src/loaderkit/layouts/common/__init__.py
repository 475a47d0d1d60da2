"""What all layouts share: paths, the names of splits, labels, and a first look at a folder."""
