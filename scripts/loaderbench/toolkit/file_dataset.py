"""Reading a store of loose files, from a disk or through s3torchconnector."""

from loaderkit.dataset.loose_files import FileDataset, Selection, list_files

__all__ = ["FileDataset", "Selection", "list_files"]
