"""The plain format: a folder of numbered files with an index. Libraries that read loose files share it."""

from loaderkit.dataset.loose_files import INDEX, parse_index, write, write_index

__all__ = ["INDEX", "parse_index", "write", "write_index"]
