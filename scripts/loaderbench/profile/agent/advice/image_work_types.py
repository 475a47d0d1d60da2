"""What `image_work` reports. Events hold only plain values, so these named tuples travel as dicts."""

from __future__ import annotations

from typing import Any, NamedTuple

# The kinds of input of a Compose that `advise` can reproduce. All are RGB, with 8 bits.
RGB_IMAGE = "a Pillow image"
RGB_ARRAY = "an array"
RGB_TENSOR = "a tensor"
RGB_INPUTS = (RGB_IMAGE, RGB_ARRAY, RGB_TENSOR)


class TransformSeen(NamedTuple):
    source: str | None  # the expression that builds it again
    obstacle: str | None  # if there is no expression, the part that can't be written
    modules: list[str]  # that the expression needs
    versions: dict[str, str]  # of the packages that must be installed for it
    variable: str | None  # `file.py:name`, if a module that the script imports has it as a global


class ImageWork(NamedTuple):
    files: int  # that were opened for the batch
    calls: int  # of an outermost Compose
    # The other fields are empty except in a worker's first batches.
    inputs: list[str]  # the kinds of input of those calls
    example_files: list[str]
    transforms: list[dict[str, Any]]  # a TransformSeen for the first call, and for one of another Compose, if any
