"""Files that each hold many images: which of them make a split, and a sample that opens only a few."""

import math
import random
import re
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from loaderkit.dataset.index import UNLABELLED, Index, Sample, Unclear, is_sorted_by_class, some_of
from loaderkit.dataset.manifest import Options, Source, UserError
from loaderkit.files.trees import Tree
from loaderkit.layouts.parts import labels, no_label, splits
from loaderkit.layouts.parts.looking import TEXT, parent_of
from loaderkit.layouts.parts.lost_folders import lost_folders

OWN_KEYS = {"file": TEXT, "as_is": {"type": "boolean"}, **labels.COLUMN_KEYS}
FEWEST_OPENED, ROWS_OF_EACH = 8, 256  # for a sample
JUDGED_PACKS, JUDGED_ROWS = 16, 64  # whose labels show what a word such as NA means
MOST_IN_A_PATTERN = 1_000_000
NUMBERED = re.compile(r"([-_. ]?\d[-_.\d]*(of-\d.*)?|-[-0-9a-f]{8,})?\.(tar(\.gz)?|tgz|parquet)$", re.IGNORECASE)
ONE_OF_SO_MANY = re.compile(r"(.*\D)\d+-of-(\d+)\b.*")


class Row(NamedTuple):
    key: str
    part: str
    data: bytes | None
    label: str  # empty for none
    end: int  # how far the file has been read
    fault: str = ""  # why it can't be used
    hides_more: bool = False  # the fault may stand for any number of rows


Rows = Generator[Row, None, None]


class Packs(NamedTuple):
    names: list[str]
    split: str
    splits: list[str]


class Words:
    """What labels such as NA mean in packs, which has to be decided before all their rows have been seen."""

    def __init__(self, source: Source, packs: list[str], rows_of: Callable[[str], Rows], where: str) -> None:
        self.source = source
        self.packs = packs
        self.rows_of = rows_of
        self.where = where
        self.verdicts: dict[str, bool] = {}  # whether each word that was met stands for no label
        self.with_a_folder: set[str] = set()

    @cached_property
    def some_values(self) -> set[str]:
        """The labels at the start of several packs, as each may hold only one class."""
        values = set[str]()
        for pack in self.packs[:: math.ceil(len(self.packs) / JUDGED_PACKS)]:
            with closing(self.rows_of(pack)) as rows:
                others = (row.label for row in rows if row.label and row.label not in no_label.WORDS)
                values.update(islice(others, JUDGED_ROWS))
        return values

    def is_missing(self, row: Row, seen: Collection[str]) -> bool:
        if row.label not in self.verdicts:
            if row.label in row.key.split("/")[:-1]:
                self.with_a_folder.add(row.label)
            self.verdicts[row.label] = self._judge(row.label, seen)
        return self.verdicts[row.label]

    def confirm(self, seen: Collection[str]) -> None:
        """Raises if the labels that came later put a verdict in doubt."""
        for word, missing in self.verdicts.items():
            if self._judge(word, seen) != missing:
                raise no_label.question(word, seen, self.where)

    def _judge(self, word: str, seen: Collection[str]) -> bool:
        values = set() if "na" in self.source.own else {*seen, *self.some_values}
        return no_label.is_missing(word, values, word in self.with_a_folder, self.source, self.where)


def candidates(tree: Tree, pattern: str) -> list[str]:
    if pattern:
        return matching(tree, pattern)
    # A bucket may also hold the stores that were uploaded to it.
    return [name for name, hidden in tree.walk() if not (hidden or (tree.remote and "loaderbench" in name.split("/")))]


def several_folders(tree: Tree, folders: list[str], everything: Options) -> Unclear:
    readings = [({"path": tree.location(folder)}, "") for folder in folders[:8]]
    return Unclear(f"{tree.root} has such files in several folders", [*readings, (everything, "all of them")])


def find(tree: Tree, source: Source, suffixes: tuple[str, ...]) -> Packs:
    names = candidates(tree, pattern := source.own.get("file", ""))
    if not (names := [name for name in names if name.lower().endswith(suffixes)]):
        raise UserError(f"{tree.location(pattern)} has no {suffixes[0]} files")
    by_split: dict[str, list[str]] = {}
    prefixes = [NUMBERED.sub("", name.rpartition("/")[2]) for name in names]
    named_for_splits = any(map(splits.role_of, set(prefixes)))
    for name, prefix in zip(names, prefixes, strict=True):
        folder = splits.split_in(parent_of(name))
        by_name = splits.role_of(prefix) and not splits.is_only_a_split(folder)
        own = prefix if by_name else folder or prefix * named_for_splits
        by_split.setdefault("" if pattern and not source.split else own, []).append(name)
    split = splits.choose(by_split := splits.unwrapped(by_split), source.split, tree.root)
    folders = list(dict.fromkeys(map(parent_of, by_split[split])))
    if not pattern and len({re.sub(r"(?<![^/])\d+/", "", folder) for folder in folders}) > 1:
        raise several_folders(tree, folders, {"file": f"**/*{suffixes[0]}"})
    return Packs(by_split[split], split, [*filter(None, by_split)])


def matching(tree: Tree, pattern: str) -> list[str]:
    """Such as train-{000..099}.tar or train-*.tar."""
    names = [pattern]
    if "{" in pattern:
        from braceexpand import braceexpand

        try:
            names = list(dict.fromkeys(islice(braceexpand(pattern), MOST_IN_A_PATTERN + 1)))
        except ValueError:
            raise UserError(f"{pattern}: its braces don't match") from None
        if len(names) > MOST_IN_A_PATTERN:
            raise UserError(f"{pattern} stands for more than {MOST_IN_A_PATTERN:,} files")
    if "*" in pattern:
        there = (name for name, hidden in tree.walk(parent_of(re.split("[{*]", pattern)[0] + "x")) if not hidden)
        # As in a shell, only ** reaches into other folders.
        either = "|".join(map(re.escape, names)).replace(r"\*\*/", "(.*/)?").replace(r"\*", "[^/]*")
        return list(filter(re.compile(either).fullmatch, there))
    if missing := [name for name, _, stamp in tree.stamps(names) if not stamp]:
        raise UserError(f"{tree.root} lacks {some_of(missing)}")
    return names


def index(
    tree: Tree, source: Source, packs: Packs, rows_of: Callable[[str], Rows], column: str | None, names: list[str]
) -> Index:
    """`column` has the labels, and `names` their classes if the files say. The caller sets the count."""
    found = Index(names or [UNLABELLED], list, lambda: packs.names, 0, "about", packs.split, packs.splits)
    found.packed_bytes = sum(size for _, size, _ in tree.stamps(packs.names))
    found.learns_classes, warnings = bool(column) and not names, found.warnings  # which the caller may add to
    warnings += [] if "file" in source.own else splits.doubts(packs.names, packs.split) + _gaps(packs.names)
    if "file" not in source.own:
        above, split_folder, _ = f"/{packs.names[0]}".partition(f"/{packs.split}/")
        below = f"{above}{split_folder}".removeprefix("/") if split_folder else ""
        found.lost_folders = lost_folders(tree, below, packs.split)

    def images() -> Iterator[Sample]:
        words = Words(source, packs.names, rows_of, f"`{column}` of {tree.location(packs.names[0])}")
        seen = {str(label): label for label in range(len(names))}
        taken, finished, sequence = Counter[str](), set[str](), list[int]()
        left_out: dict[str, Counter[str]] = {}

        def lacks_label(row: Row) -> bool:
            if names:  # the labels are places in that list
                return row.label in ("", "-1") or row.label in no_label.WORDS
            return not row.label or (row.label in no_label.WORDS and words.is_missing(row, seen))

        def usable(pack: str) -> Generator[Sample, None, None]:
            left_out[pack] = Counter()
            with closing(rows_of(pack)) as rows:
                for row in rows:
                    found.extents[pack] = row.end
                    if row.data is None or (column and lacks_label(row)):
                        left_out[pack][f"left out: no {source.medium if row.data is None else 'label'}"] += 1
                        continue
                    if names and row.label not in seen:
                        raise UserError(f"{tree.location(pack)}, row {row.key}: there is no class {row.label}")
                    target = {"label": seen.setdefault(row.label, len(seen))}
                    sample = Sample(f"{pack}: {row.key}", target, row.data, pack=pack, key=row.key, part=row.part)
                    yield sample._replace(fault=row.fault, hides_more=row.hides_more) if row.fault else sample
            finished.add(pack)

        for sample in _chosen(packs.names, source, usable, taken, finished):
            sequence += [sample.target["label"]] * (len(sequence) < 10_000)
            yield sample
        words.confirm(seen)
        if found.learns_classes:
            _number_classes(seen, found)
        if finished == set(packs.names):
            found.count, found.counted = taken.total(), ""
        elif found.counted and source.medium != "text":  # decompressors read far ahead of a short document
            found.count = round(found.packed_bytes * taken.total() / sum(found.extents.values()))
        found.tally = sum(left_out.values(), Counter[str]())
        found.sorted_by_class = is_sorted_by_class(sequence)
        found.warnings = warnings + labels.doubts_about([*seen][len(names) :], taken.total(), f"`{column}`")
        found.warnings += no_label.warnings(found.tally, words.verdicts, source)

    found.images = images
    return found


def _gaps(names: list[str]) -> list[str]:
    """Warnings of files that are missing from a series such as train-00000-of-00008."""
    series = Counter(found.groups() for found in map(ONE_OF_SO_MANY.fullmatch, names) if found)
    return [
        f"only {count:,} of the {int(total):,} files {start}*-of-{total} are there"
        for (start, total), count in series.items()
        if count < int(total)
    ]


def _chosen(
    packs: list[str],
    source: Source,
    usable: Callable[[str], Generator[Sample, None, None]],
    taken: Counter[str],
    finished: set[str],
) -> Iterator[Sample]:
    """All, or for a sample the first rows of some of the packs. If those fall short, it goes on in them."""
    wanted = source.samples or math.inf
    order = random.Random(source.seed).sample(packs, len(packs)) if source.samples else packs
    opened = min(max(FEWEST_OPENED, math.ceil((source.samples or 0) / ROWS_OF_EACH)), len(packs))
    total = 0
    for share in (math.ceil(wanted / opened), wanted) if source.samples else (wanted,):
        for pack in (pack for pack in order if pack not in finished):
            if (room := min(share, wanted - total)) <= 0:
                return
            with closing(usable(pack)) as samples:
                for sample in islice(samples, taken[pack], None if math.isinf(room) else taken[pack] + int(room)):
                    taken[pack], total = taken[pack] + 1, total + 1
                    yield sample


def _number_classes(seen: dict[str, int], found: Index) -> None:
    found.classes = labels.numbered(seen) or labels.in_order(seen)
    places = {name: label for label, name in enumerate(found.classes)}
    found.relabel = [places[name] for name in seen]
