"""Deciding whether a label such as NA is a class or a missing label, in packs (files of many samples).

That has to be decided before all rows have been read, so the decision is checked again at the end of the pass.
"""

import math
from collections.abc import Collection
from contextlib import closing
from functools import cached_property
from itertools import islice

from loaderkit.dataset.source import Source
from loaderkit.layouts.common import missing_labels
from loaderkit.layouts.packed.rows import RowReader

PREVIEWED_PACKS = 16
PREVIEWED_LABELS = 64  # of each of those packs


class NaWords:
    """Judges each word when it is first met. Throughout, `seen` are the labels that have been read so far."""

    def __init__(self, source: Source, packs: list[str], read_rows: RowReader, where: str) -> None:
        self.source = source
        self.packs = packs
        self.read_rows = read_rows
        self.where = where
        self.verdicts: dict[str, bool] = {}  # whether each word that was met stands for a missing label
        self._words_with_a_folder: set[str] = set()

    def means_missing(self, word: str, row_key: str, seen: Collection[str]) -> bool:
        """Returns whether a row's label, which is one of the `NA_WORDS`, says that the row has no label."""
        if word not in self.verdicts:
            if word in row_key.split("/")[:-1]:
                self._words_with_a_folder.add(word)
            self.verdicts[word] = self._judge(word, seen)
        return self.verdicts[word]

    def confirm(self, seen: Collection[str]) -> None:
        """Raises if the labels that came later put a verdict in doubt."""
        for word, is_missing in self.verdicts.items():
            if self._judge(word, seen) != is_missing:
                raise missing_labels.question(word, seen, self.where)

    def _judge(self, word: str, seen: Collection[str]) -> bool:
        values = set() if "na" in self.source.own else {*seen, *self._previewed_labels}
        has_a_folder = word in self._words_with_a_folder
        return missing_labels.means_missing(word, values, has_a_folder, self.source, self.where)

    @cached_property
    def _previewed_labels(self) -> set[str]:
        """The ordinary labels at the start of several packs, as each pack may hold only one class."""
        labels: set[str] = set()
        step = math.ceil(len(self.packs) / PREVIEWED_PACKS)
        for pack in self.packs[::step]:
            with closing(self.read_rows(pack)) as rows:
                ordinary = (row.label for row in rows if row.label and row.label not in missing_labels.NA_WORDS)
                labels.update(islice(ordinary, PREVIEWED_LABELS))
        return labels
