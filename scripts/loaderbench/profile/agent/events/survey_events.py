"""The events by which a validation loader is held against its training loader. `survey` writes them."""

from __future__ import annotations

from typing import Any, NamedTuple

FOLDER_NAME = "folder"  # the tag that holds the name of the folder of a sample's file


class Survey(NamedTuple):
    """What the rehearsal has learned of one loader's Dataset. Names of classes are given as fingerprints."""

    instance: int
    size: int  # the number of different indices that its sampler can give
    sources: list[int]  # the ids of the Datasets that its Subsets and wrappers lead to
    positions: list[int]  # for its samples, a hash of such a Dataset and the index in it
    # These are of samples that were picked at random.
    files: list[str]  # the first file that each opens
    contents: list[tuple[int, bool]]  # each one's fingerprint, and whether it is too detailed to recur by chance
    labelled: list[tuple[dict[str, int], dict[str, int]]]  # each one's tags, such as its folder, and its whole numbers
    rereads: int  # how many were read twice
    changed: int  # of those, how many gave another input
    changed_anywhere: int  # and how many differed in any field
    dithered: int  # how many of the changed inputs differed by no more than a level of their pixels
    has_stored_samples: bool  # each index stands for one file or stored item, so the samples are not generated
    discards_draws: bool  # reading them drew random numbers, and many different samples all stayed the same
    attributes: list[str]  # the names of the Dataset's attributes and methods
    class_maps: dict[str, dict[int, Any]]  # by an attribute's name, the number that it gives to each class
    random_steps: list[str]  # the random transforms that the Dataset holds
    augmenting_flags: list[str]  # the Dataset's attributes that make its samples random, if they are switched


class NotebookCell(NamedTuple):
    """The code of a cell that has run. No file holds it."""

    name: str
    code: str
