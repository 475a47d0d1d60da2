"""The survey of a dataset: its counts, classes, sizes and oddities, from a listing and a look at some samples.

The survey *lists* up to a few thousand samples, which gives their names and labels. It then *opens* some of those,
which gives their sizes and formats. A *packed* dataset has many samples in each file, as shards and Parquet files do.
"""

import random
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from statistics import fmean

from loaderbench.errors import UserError
from loaderbench.inspect.opening import Opened, open_some
from loaderbench.inspect.recognising import recognise, require_no_leftovers
from loaderbench.schema.serial import Json
from loaderbench.study.datasets import reader_of, require_own_layout, resolve_source
from loaderbench.study.validation import check
from loaderkit.dataset.index import UNLABELLED, Index, Sample, Unclear
from loaderkit.dataset.manifest import Target, labels_of
from loaderkit.dataset.source import Source
from loaderkit.errors import some_of
from loaderkit.files.trees import Tree
from loaderkit.layouts.common.splits import role_of

# How many samples are listed by default. Facts about the whole dataset are estimated from them.
LISTED = 4096
LISTED_IN_A_BUCKET = 256
MOST_PACKED_BYTES = 200e6  # the most bytes of samples from shards that are held in memory
MOST_SPLITS = 5  # the most splits whose samples are counted
USUAL_REMARKS = ("passed over: hidden", "passed over: not a")  # about files that are not samples; no warning


@dataclass(frozen=True)
class SplitIndex:
    """The index of a sample of one split, which the checks use again."""

    index: Index
    source: Source  # that it was made from
    seconds: float  # that making it took

    @property
    def is_whole(self) -> bool:
        return not self.index.counted and self.index.count <= (self.source.samples or 0)


@dataclass(kw_only=True)
class Survey:
    entry: Json  # for a study's `datasets`
    source: Source  # with its classes and its split
    tree: Tree
    indexes: dict[str, SplitIndex]  # of the splits that were counted
    samples: int
    counted: str  # "about" or "at least", if `samples` isn't exact
    bytes: float
    boxes: int | None  # None unless it is for detection
    boxes_counted: str
    splits: dict[str, str]  # how many samples each has, in words; empty if they weren't counted
    per_class: Counter[int]  # empty unless all samples were counted
    all_classes: bool  # if not, the source has only the classes of the samples that were listed
    sorted_by_class: bool
    notes: list[str]
    warnings: list[str] = field(default_factory=list)
    # The rest is of the samples that were opened.
    sizes: list[tuple[int, int]]
    formats: Counter[str]
    converted: Counter[str]
    unreadable: int
    targets: list[Target] = field(default_factory=list)
    sample_bytes: float = 0  # the mean size of one sample

    @property
    def task(self) -> str:
        if any("text" in target for target in self.targets):
            return "transcription"
        if self.labelled or self.source.task == "language":  # which needs no labels
            return self.source.task
        return "unlabelled"

    @property
    def labelled(self) -> bool:
        return self.source.classes != [UNLABELLED]

    @property
    def packed(self) -> bool:
        """Whether its samples lie in shards or tables, and not in a file each."""
        return _is_packed(self.source)


def survey(path: str, given: Json | None = None, most: int | None = None) -> Survey:
    """Surveys the dataset at a path. `given` are keys of its entry, and `most` is the size of a sample to be taken."""
    recognised = recognise(path, given or {})
    try:
        result = _survey(recognised.entry, recognised.tree, most)
    except UserError as error:
        if isinstance(error, Unclear) or not recognised.other_readings:
            raise
        raise UserError("; ".join([str(error), *recognised.other_readings])) from None
    result.notes += recognised.other_readings
    return result


def _survey(entry: Json, tree: Tree, most: int | None) -> Survey:
    source = _source_of(entry, tree)
    split_index = _index_split(tree, source, _to_list(source, tree, most))
    index = split_index.index
    require_no_leftovers(tree, source, index)
    listed = _shuffled_samples(index)
    opened = open_some(listed, tree, source)
    if not opened.readable:
        raise _nothing_readable(entry, source, index, opened)
    if _formats(opened)["PNG"] > len(opened.readable) / 2:  # then PNGs are kept as they are, and not converted
        entry["encoding"] = "png"
        source = replace(source, encoding="png")
        opened = open_some(listed, tree, source)

    all_listed = not index.counted and len(listed) >= index.count
    all_opened = all_listed and len(opened.readable) + len(opened.unreadable) == len(listed)
    boxes = opened.boxes if all_opened else _boxes(index, listed)
    boxes_are_exact = all_listed or index.boxes is not None
    contents = [checked.content for checked in opened.readable]
    result = Survey(
        entry=entry,
        source=replace(source, classes=index.classes, split=index.split),
        tree=tree,
        indexes={index.split: split_index},
        samples=index.count - len(opened.unreadable),
        counted=index.counted,
        bytes=index.packed_bytes or index.count * _mean_bytes(listed, opened, tree),
        boxes=boxes if source.task == "detection" else None,
        boxes_counted="" if boxes_are_exact else index.counted or "about",
        splits=dict.fromkeys(index.splits, ""),
        per_class=index.per_class or (_per_class(index, listed) if all_listed else Counter()),
        all_classes=all_listed or not index.learns_classes,
        sorted_by_class=index.sorted_by_class,
        notes=index.notes,
        warnings=_warnings(index, opened, all_opened),
        sizes=[content.size for content in contents],
        formats=_formats(opened),
        converted=Counter(content.converted_from for content in contents if content.converted_from),
        unreadable=len(opened.unreadable),
        targets=[checked.facts or {} for checked in opened.readable],
        sample_bytes=fmean(checked.original_length for checked in opened.readable),
    )
    _count_splits(result, tree)
    return result


def _source_of(entry: Json, tree: Tree) -> Source:
    """Checks the entry, and returns its source. The entry's tokenizer is made an absolute path."""
    lengths = {key: entry[key] for key in ("window", "frames", "stride") if key in entry}
    if lengths:
        check({"kind": entry["kind"], "path": entry["path"]} | lengths, "dataset", "the flags")
    source = resolve_source(entry).source
    if "tokenizer" in source.own:
        entry["tokenizer"] = source.own["tokenizer"]
    require_own_layout(tree, source)
    return source


def _index_split(tree: Tree, source: Source, samples: int) -> SplitIndex:
    source = replace(source, samples=samples, at_most=True)
    start = time.monotonic()
    index = reader_of(source.kind).index(tree, source)
    return SplitIndex(index, source, seconds=time.monotonic() - start)


def _to_list(source: Source, tree: Tree, most: int | None) -> int:
    """Returns how many samples to list.

    `most` is the size of the sample that the caller will take. With loose files, all of that sample is listed, so that
    the files which the survey fetches from a bucket belong to it. Listing the rows of shards reads them, so for shards
    no more than the usual number are listed.
    """
    usual = LISTED_IN_A_BUCKET if tree.remote else LISTED
    if not most:
        return usual
    return min(most, usual) if _is_packed(source) else most


def _is_packed(source: Source) -> bool:
    return reader_of(source.kind).ABOUT.get("packed", False)


def _shuffled_samples(index: Index) -> list[Sample]:
    """Returns the listed samples in a random order. Only the first rows of shards keep their bytes, to spare memory."""
    listed = []
    held_bytes = 0
    for sample in index.images():
        held_bytes += len(sample.data or b"")
        listed.append(sample if held_bytes <= MOST_PACKED_BYTES else sample._replace(data=None))
    return random.Random(0).sample(listed, len(listed))


def _nothing_readable(entry: Json, source: Source, index: Index, opened: Opened) -> UserError:
    remarks = [f"{count:,} {remark}" for remark, count in index.tally.items()]
    reasons = opened.unreadable or remarks or ["it has none"]
    message = f"no {source.traits.noun} of {entry['path']} can be read: {some_of(reasons)}"
    if _is_packed(source) and source.task != "language":  # the shards may hold recordings or videos
        message += "; audio and video are read only from loose files"
    return UserError(message)


def _formats(opened: Opened) -> Counter[str]:
    return Counter(checked.content.format for checked in opened.readable)


def _boxes(index: Index, listed: list[Sample]) -> int:
    """Returns the number of boxes that the annotations state, or else an estimate from the listed samples."""
    if index.boxes is not None:
        return index.boxes
    in_listed = sum(len(sample.target.get("boxes", ())) for sample in listed)
    return round(in_listed * index.count / len(listed))


def _per_class(index: Index, listed: list[Sample]) -> Counter[int]:
    final_label = index.relabel or range(len(index.classes))
    counts: Counter[int] = Counter()
    for sample in listed:
        counts.update(final_label[label] for label in labels_of(sample.target))
    return counts


def _mean_bytes(listed: list[Sample], opened: Opened, tree: Tree) -> float:
    if tree.remote:
        return fmean(checked.original_length for checked in opened.readable)
    return fmean(tree.size(sample.name) for sample in listed)


def _warnings(index: Index, opened: Opened, all_opened: bool) -> list[str]:
    those_opened = f"the {len(opened.readable) + len(opened.unreadable):,} that were opened"
    warnings = index.warnings + opened.warnings
    if opened.unreadable:
        among = "" if all_opened else f" of {those_opened}"
        warnings.append(
            f"{len(opened.unreadable):,} {opened.source.traits.noun}(s){among} can't be read: "
            f"{some_of(opened.unreadable)}; `advise` leaves them out, and a study does with `skip_unreadable: true`"
        )
    if index.sorted_by_class:
        warnings.append("the images are packed class by class, so a loader that streams them mixes them poorly")
    warnings += [remark for remark in _unusual(index.tally) if remark not in warnings]
    for remark in _unusual(opened.tally):
        warnings.append(remark if all_opened else f"{remark} in {those_opened}")
    if index.lost_folders:
        warnings.append(
            f"these links are broken, and may have led to folders of samples: {some_of(index.lost_folders)}"
        )
    return warnings


def _unusual(tally: Counter[str]) -> list[str]:
    """Returns the remarks of a tally that are worth a warning, each with its count."""
    counted = sorted(tally.items())
    return [f"{count:,} {remark}" for remark, count in counted if count > 0 and not remark.startswith(USUAL_REMARKS)]


def _count_splits(result: Survey, tree: Tree) -> None:
    """Fills in the sizes of the splits. A bucket's other splits are left alone, as they would have to be listed."""
    chosen = result.source.split
    by_importance = sorted(result.splits, key=lambda name: (name != chosen, not role_of(name)))
    for name in by_importance[:MOST_SPLITS]:
        if name == chosen:
            result.splits[name] = f"{result.counted} {result.samples:,}".strip()
        elif not tree.remote:
            _count_other_split(result, name, tree)


def _count_other_split(result: Survey, name: str, tree: Tree) -> None:
    source = replace(result.source, split=name, classes=[])
    try:
        result.indexes[name] = _index_split(tree, source, LISTED)
    except UserError as error:
        result.warnings.append(f"the split {name} can't be read: {error}")
        return

    index = result.indexes[name].index
    result.splits[name] = f"{index.counted} {index.count:,}".strip()
    if result.labelled and index.classes == [UNLABELLED] and not index.learns_classes:
        result.splits[name] += ", no labels"
    class_pairs = zip(result.source.classes, index.classes, strict=False)
    if source.task == "detection" and any(ours != theirs for ours, theirs in class_pairs):
        result.warnings.append(f"{name} numbers its classes otherwise; the export gives it training's labels")
    result.warnings += [f"in {name}, {warning}" for warning in index.warnings if warning not in result.warnings]
