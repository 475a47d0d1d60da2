"""Sizing a dataset up. It lists the samples, and checks some of them as a study would."""

import random
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from statistics import fmean

from loaderbench.errors import UserError
from loaderbench.inspect.decoders import make_importable
from loaderbench.inspect.recognising import entry_for
from loaderbench.schema.serial import Json
from loaderbench.study.datasets import reader_of, require_own_layout, resolve_source
from loaderbench.study.validation import check
from loaderkit.dataset.index import UNLABELLED, Index, Sample, Unclear, some_of
from loaderkit.dataset.manifest import Source, Target, labels_of
from loaderkit.dataset.scanning import Importer, scan
from loaderkit.files.trees import Tree, suffix_of
from loaderkit.layouts.parts.splits import role_of
from loaderkit.media.image.checking import Checked
from loaderkit.media.image.images import Picture
from loaderkit.media.long_files import LongFiles
from loaderkit.media.medium import Medium

# By whether they are in a bucket: how many images stand for all, and how many of those are opened.
LISTED, OPENED = {False: 4096, True: 256}, {False: 512, True: 64}
OPENING_S, FEWEST_OPENED = 3, 16
MOST_PACKED_BYTES = MOST_FETCHED_BYTES = 200e6
MOST_SPLITS = 5  # whose images are counted


@dataclass
class Survey:
    entry: Json  # for a study
    source: Source  # with its classes and its split
    samples: int
    counted: str  # "about" or "at least", if that isn't exact
    bytes: float
    boxes: int | None
    boxes_counted: str
    splits: dict[str, str]  # how many images each has, in words; empty if they weren't counted
    per_class: Counter[int]  # empty unless all were counted
    sizes: list[tuple[int, int]]  # of those that were opened, as are the next two
    formats: Counter[str]
    converted: Counter[str]
    unreadable: int
    all_classes: bool  # or they are only those of the images that were listed
    sorted_by_class: bool
    notes: list[str]
    warnings: list[str] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)  # of those that were opened
    sample_bytes: float = 0  # their mean, unpacked

    @property
    def task(self) -> str:
        if any("text" in target for target in self.targets):
            return "transcription"
        return self.source.task if self.labelled or self.source.medium == "text" else "unlabelled"

    @property
    def labelled(self) -> bool:
        return self.source.classes != [UNLABELLED]

    @property
    def packed(self) -> bool:
        return _is_packed(self.source)


class Unopened(Medium):
    """Without its decoder."""

    def check(self, file: str | bytes, stated_size: list[int] | None, source: Source) -> Checked | str:
        name, size = ("", len(file)) if isinstance(file, bytes) else (file, 0)
        return Checked(Picture(b"", (0, 0), format=suffix_of(name)[1:].upper()), "", size, size)


class Looking(Importer):
    """Keeps no sample."""

    def __init__(self, source: Source, folder: Path) -> None:
        super().__init__(source, folder)
        self.kept: list[Checked] = []
        if isinstance(self.medium, LongFiles):
            self.medium.only_glances = True
        if not make_importable(source.medium):
            self.medium = Unopened()
            self.warnings.append("no file was opened, as their decoder could not be installed")

    def keep(self, sample: Sample, checked: Checked) -> None:
        self.kept.append(checked._replace(picture=checked.picture._replace(encoded=b""), facts=sample.target))
        self.boxes += len(sample.target.get("boxes", ()))


def survey(path: str, given: Json | None = None, most: int | None = None) -> Survey:
    """`given` are keys of the entry, and `most` the size of a sample that is to be taken."""
    entry, tree, passed_over = entry_for(path, given or {})
    try:
        found = _survey(entry, tree, most)
    except UserError as error:
        if isinstance(error, Unclear) or not passed_over:
            raise
        raise UserError("; ".join([str(error), *passed_over])) from None
    found.notes += passed_over
    return found


def _survey(entry: Json, tree: Tree, most: int | None) -> Survey:
    if sizes := {key: entry[key] for key in ("window", "frames", "stride") if key in entry}:
        check({"kind": entry["kind"], "path": entry["path"]} | sizes, "dataset", "the flags")
    source = resolve_source(entry).source
    entry |= {key: source.own[key] for key in ("tokenizer",) if key in source.own}  # as an absolute path
    require_own_layout(tree, source)
    # A bucket's sample is listed whole, so that the images which are fetched here are among it.
    wanted = (
        min(most or LISTED[tree.remote], LISTED[tree.remote]) if _is_packed(source) else most or LISTED[tree.remote]
    )
    index = reader_of(source.kind).index(tree, replace(source, samples=wanted, at_most=True))
    listed = _listed(index)
    looked = _look_at(listed, tree, source)
    if not looked.kept:
        why = looked.unreadable or [f"{count:,} {what}" for what, count in index.tally.items()] or ["it has none"]
        hint = "; audio and video are read only from loose files" * (_is_packed(source) and source.medium == "image")
        raise UserError(f"no {source.traits.noun} of {entry['path']} can be read: {some_of(why)}{hint}")
    all_listed = not index.counted and len(listed) >= index.count
    formats = Counter(each.picture.format for each in looked.kept)
    if 2 * formats["PNG"] > len(looked.kept):
        entry["encoding"], source = "png", replace(source, encoding="png")
        looked = _look_at(listed, tree, source)
        formats = Counter(each.picture.format for each in looked.kept)
    all_opened = all_listed and len(looked.kept) + len(looked.unreadable) == len(listed)
    boxes = looked.boxes if all_opened else index.boxes
    if boxes is None:
        boxes = round(sum(len(each.target.get("boxes", ())) for each in listed) * index.count / len(listed))
    relabel = index.relabel or range(len(index.classes))
    seen = Counter(relabel[label] for each in listed for label in labels_of(each.target))
    found = Survey(
        entry,
        replace(source, classes=index.classes, split=index.split),
        samples=index.count - len(looked.unreadable),
        counted=index.counted,
        bytes=index.packed_bytes or index.count * _mean_bytes(listed, looked, tree),
        boxes=boxes if source.task == "detection" else None,
        boxes_counted="" if all_listed or index.boxes is not None else index.counted or "about",
        splits=dict.fromkeys(index.splits, ""),
        per_class=index.per_class or (seen if all_listed else Counter()),
        sizes=[each.picture.size for each in looked.kept],
        formats=formats,
        converted=Counter(filter(None, (each.picture.converted_from for each in looked.kept))),
        unreadable=len(looked.unreadable),
        all_classes=all_listed or not index.learns_classes,
        sorted_by_class=index.sorted_by_class,
        notes=index.notes,
        warnings=_warnings(index, looked, all_opened) + _of_lost_folders(index),
        targets=[each.facts or {} for each in looked.kept],
        sample_bytes=fmean(each.original_length for each in looked.kept),
    )
    _count_splits(found, tree)
    return found


def _of_lost_folders(index: Index) -> list[str]:
    links = some_of(index.lost_folders)
    return [f"these links are broken, and may have led to folders of samples: {links}"] if links else []


def _is_packed(source: Source) -> bool:
    return reader_of(source.kind).ABOUT.get("packed", False)


def _listed(index: Index) -> list[Sample]:
    """In a random order. Of the rows of shards, only as many keep their bytes as memory is to be spent on."""
    listed, held = [], 0
    for sample in index.images():
        held += len(sample.data or b"")
        listed.append(sample if held <= MOST_PACKED_BYTES else sample._replace(data=None))
    return random.Random(0).sample(listed, len(listed))


def _look_at(samples: list[Sample], tree: Tree, source: Source) -> Looking:
    def for_a_while() -> Iterator[Sample]:
        deadline = time.monotonic() + OPENING_S
        fewest = 1 if source.medium == "video" else FEWEST_OPENED
        fetched_bytes = 0
        at_hand = (each for each in samples if each.data is not None or not each.pack)
        for place, sample in enumerate(islice(at_hand, OPENED[tree.remote])):
            if fetched_bytes > MOST_FETCHED_BYTES or (place >= fewest and time.monotonic() > deadline):
                return
            if tree.remote and source.medium in ("audio", "video"):  # these are fetched whole, and many at once
                fetched_bytes += tree.size(sample.name)
            yield sample

    def fill(importer: Looking) -> list[str]:
        importer.take(for_a_while(), tree)
        return []

    with tempfile.TemporaryDirectory() as folder:
        return scan(source, lambda source: Looking(source, Path(folder)), fill)[0]


def _mean_bytes(listed: list[Sample], looked: Looking, tree: Tree) -> float:
    if tree.remote:
        return fmean(each.original_length for each in looked.kept)
    return fmean(tree.size(each.name) for each in listed)


def _warnings(index: Index, looked: Looking, all_opened: bool) -> list[str]:
    opened = len(looked.kept) + len(looked.unreadable)
    among = f" of the {opened:,} that were opened" * (not all_opened)
    warnings, noun = index.warnings + looked.warnings, looked.source.traits.noun
    if looked.unreadable:
        warnings.append(
            f"{len(looked.unreadable):,} {noun}(s){among} can't be read: {some_of(looked.unreadable)}; "
            "`advise` leaves them out, and a study does with `skip_unreadable: true`"
        )
    if index.sorted_by_class:
        warnings.append("the images are packed class by class, so a loader that streams them mixes them poorly")
    index_tally = Counter({what: count for what, count in index.tally.items() if f"{count:,} {what}" not in warnings})
    for tally, where in ((index_tally, ""), (looked.tally, among.replace(" of", " in"))):
        warnings += [f"{count:,} {what}{where}" for what, count in sorted((+tally).items()) if not _is_usual(what)]
    return warnings


def _is_usual(what: str) -> bool:
    return what.startswith(("passed over: hidden", "passed over: not a"))


def _count_splits(found: Survey, tree: Tree) -> None:
    """A bucket's other splits are left alone, as they would have to be listed for it."""
    source = replace(found.source, classes=[], samples=1, at_most=True)
    for name in sorted(found.splits, key=lambda name: (name != source.split, not role_of(name)))[:MOST_SPLITS]:
        if name == source.split:
            found.splits[name] = f"{found.counted} {found.samples:,}".strip()
        elif not tree.remote:
            try:
                other = reader_of(source.kind).index(tree, replace(source, split=name))
            except UserError as error:
                found.warnings.append(f"the split {name} can't be read: {error}")
                continue
            unlabelled = ", no labels" * (found.labelled and other.classes == [UNLABELLED] and not other.learns_classes)
            found.splits[name] = f"{other.counted} {other.count:,}{unlabelled}".strip()
            shared = zip(found.source.classes, other.classes, strict=False)
            if source.task == "detection" and any(ours != theirs for ours, theirs in shared):
                found.warnings.append(f"{name} numbers its classes otherwise; the export gives it training's labels")
            found.warnings += [f"in {name}, {each}" for each in other.warnings if each not in found.warnings]
