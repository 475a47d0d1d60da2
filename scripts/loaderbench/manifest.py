"""The dataset that an adapter gets. These are loaderkit's own classes, under the name that adapters import."""

from loaderkit.dataset.manifest import Dataset, Entry, Target, image_name, labels_of

__all__ = ["Dataset", "Entry", "Target", "image_name", "labels_of"]
