"""Building the index of a dataset that is stored in packs: files of many samples, such as tar shards.

Much of the index, such as the classes and the exact count, is known only once the packs have been read. So each pass
over the samples updates it.
"""

import math
import random
import re
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice

from loaderkit.dataset.index import UNLABELLED, Index, Sample, is_sorted_by_class
from loaderkit.dataset.source import Source
from loaderkit.errors import UserError
from loaderkit.files.trees import Tree
from loaderkit.layouts.common import class_names, missing_labels, splits
from loaderkit.layouts.common.lost_folders import lost_folders
from loaderkit.layouts.packed.na_words import NaWords
from loaderkit.layouts.packed.rows import Row, RowReader
from loaderkit.layouts.packed.selection import Packs

# A subset is drawn from at least FEWEST_OPENED packs, and from more if each would have to give over ROWS_PER_PACK rows.
FEWEST_OPENED = 8
ROWS_PER_PACK = 256
LABELS_TO_JUDGE_ORDER = 10_000  # the first labels, from which it is judged whether the data is sorted by class
ONE_OF_A_SERIES = re.compile(r"(?P<prefix>.*\D)\d+-of-(?P<total>\d+)\b.*")
UNNAMED_CLASS = ""  # the one class of a dataset that has no labels
NO_LABEL_NUMBER = "-1"  # Hugging Face gives this to the rows of a test split


def index_of_packs(
    tree: Tree,
    source: Source,
    packs: Packs,
    read_rows: RowReader,
    label_column: str | None = None,
    classes: list[str] | None = None,
    refine_count: bool = True,
) -> Index:
    """Returns the index of these packs. The caller sets its `count`, and may add notes and warnings.

    If the packs state their `classes`, each row's label is an index into that list. With `refine_count`, a pass that
    reads only some rows estimates the count anew from those rows' size in bytes.
    """

    def samples() -> Iterator[Sample]:
        reading = _Pass(tree, source, packs.names, read_rows, label_column, classes, index)
        yield from reading.samples()
        if reading.has_read_everything:
            index.count = reading.taken.total()
            index.counted = ""
        elif index.counted and refine_count:
            index.count = round(index.packed_bytes * reading.taken.total() / sum(index.extents.values()))
        index.warnings = first_warnings + reading.warnings()

    first_warnings: list[str] = []  # known before any row is read; each pass adds its own warnings to these
    index = Index(
        classes=classes or [UNLABELLED],
        images=samples,
        files=lambda: packs.names,
        count=0,
        counted="about",
        split=packs.split,
        splits=packs.splits,
        learns_classes=bool(label_column) and not classes,
        packed_bytes=sum(size for _, size, _ in tree.stamps(packs.names)),
        warnings=first_warnings,
    )
    if "file" not in source.own:
        first_warnings += splits.held_out_warnings(packs.names, packs.split)
        first_warnings += _incomplete_series_warnings(packs.names)
        index.lost_folders = lost_folders(tree, _split_folder(packs), packs.split)
    return index


def _split_folder(packs: Packs) -> str:
    """Returns the folder that is named for the packs' split, or the root if there is none."""
    above, folder, _ = f"/{packs.names[0]}".partition(f"/{packs.split}/")
    return f"{above}{folder}".removeprefix("/") if folder else ""


def _incomplete_series_warnings(names: list[str]) -> list[str]:
    """Returns a warning for each series, such as train-00000-of-00008, that lacks some of its files."""
    counts = Counter[tuple[str, str]]()
    for name in names:
        match = ONE_OF_A_SERIES.fullmatch(name)
        if match:
            counts[match["prefix"], match["total"]] += 1
    warnings = []
    for (prefix, total), count in counts.items():
        if count < int(total):
            warnings.append(f"only {count:,} of the {int(total):,} files {prefix}*-of-{total} are there")
    return warnings


class _Pass:
    """One pass through the packs. At its end, it writes what it has learnt into the index."""

    def __init__(
        self,
        tree: Tree,
        source: Source,
        packs: list[str],
        read_rows: RowReader,
        label_column: str | None,
        stated_classes: list[str] | None,
        index: Index,
    ) -> None:
        self.tree = tree
        self.source = source
        self.packs = packs
        self.read_rows = read_rows
        self.label_column = label_column
        self.stated_classes = stated_classes or []
        self.index = index
        self.na_words = NaWords(source, packs, read_rows, where=f"`{label_column}` of {tree.location(packs[0])}")
        # Labels that are not stated get their numbers in the order in which they are met.
        self.number_of = {str(number): number for number in range(len(self.stated_classes))}
        self.taken = Counter[str]()  # samples, by their pack
        self.finished: set[str] = set()  # packs that have been read to their end
        self.left_out: dict[str, Counter[str]] = {}  # rows, by their pack and the reason

    @property
    def has_read_everything(self) -> bool:
        return self.finished == set(self.packs)

    def samples(self) -> Iterator[Sample]:
        first_labels: list[int] = []
        for sample in self._subset() if self.source.samples else self._everything():
            if len(first_labels) < LABELS_TO_JUDGE_ORDER:
                first_labels.append(sample.target["label"])
            yield sample
        self.na_words.confirm(self.number_of)
        self._update_index(first_labels)

    def warnings(self) -> list[str]:
        """Returns the warnings about the rows that were read."""
        learnt_labels = list(self.number_of)[len(self.stated_classes) :]
        joined = class_names.joined_labels(learnt_labels, f"`{self.label_column}`")
        return [
            *([joined] if joined else []),
            *class_names.warnings_about(learnt_labels, self.taken.total(), f"`{self.label_column}`"),
            *missing_labels.left_out_warnings(self.index.tally),
            *missing_labels.verdict_warnings(self.na_words.verdicts, self.source),
        ]

    def _everything(self) -> Iterator[Sample]:
        for pack in self.packs:
            yield from self._take(pack, most=None)

    def _subset(self) -> Iterator[Sample]:
        """Yields an equal share of first rows from some random packs.

        If that gives too few samples, a second round reads on in the packs that have rows left.
        """
        wanted = self.source.samples or 0
        order = random.Random(self.source.seed).sample(self.packs, len(self.packs))
        packs_to_open = min(max(FEWEST_OPENED, math.ceil(wanted / ROWS_PER_PACK)), len(self.packs))
        equal_share = math.ceil(wanted / packs_to_open)
        still_wanted = wanted
        for most_per_pack in (equal_share, wanted):
            for pack in order:
                if not still_wanted:
                    return
                if pack in self.finished:
                    continue
                for sample in self._take(pack, most=min(most_per_pack, still_wanted)):
                    still_wanted -= 1
                    yield sample

    def _take(self, pack: str, most: int | None) -> Iterator[Sample]:
        """Yields the pack's next samples, after those that have been taken already."""
        start = self.taken[pack]
        stop = None if most is None else start + most
        with closing(self._usable_samples(pack)) as samples:
            for sample in islice(samples, start, stop):
                self.taken[pack] += 1
                yield sample

    def _usable_samples(self, pack: str) -> Generator[Sample, None, None]:
        """Yields a sample for each row from the pack's start, and counts the rows that lack their data or label."""
        left_out = Counter[str]()
        self.left_out[pack] = left_out
        with closing(self.read_rows(pack)) as rows:
            for row in rows:
                self.index.extents[pack] = row.end
                if row.data is None:
                    left_out[f"left out: no {self.source.medium}"] += 1
                elif self.label_column and self._lacks_label(row):
                    left_out["left out: no label"] += 1
                else:
                    yield self._sample_of(pack, row)
        self.finished.add(pack)

    def _lacks_label(self, row: Row) -> bool:
        if row.label is None:
            return True
        if self.stated_classes:
            return row.label == NO_LABEL_NUMBER or row.label in missing_labels.NA_WORDS
        return row.label in missing_labels.NA_WORDS and self.na_words.means_missing(row.label, row.key, self.number_of)

    def _sample_of(self, pack: str, row: Row) -> Sample:
        if self.stated_classes and row.label not in self.number_of:
            raise UserError(f"{self.tree.location(pack)}, row {row.key}: there is no class {row.label}")
        class_name = UNNAMED_CLASS if row.label is None else row.label
        return Sample(
            name=f"{pack}: {row.key}",
            target={"label": self.number_of.setdefault(class_name, len(self.number_of))},
            data=row.data,
            pack=pack,
            key=row.key,
            part=row.part,
            fault=row.fault,
            may_hide_more_rows=row.may_hide_more_rows,
        )

    def _update_index(self, first_labels: list[int]) -> None:
        index = self.index
        if index.learns_classes:
            index.classes = class_names.numbered_classes(self.number_of) or class_names.in_order(self.number_of)
            final_number_of = {name: number for number, name in enumerate(index.classes)}
            index.relabel = [final_number_of[name] for name in self.number_of]
        index.tally = sum(self.left_out.values(), Counter[str]())
        index.sorted_by_class = is_sorted_by_class(first_labels)
