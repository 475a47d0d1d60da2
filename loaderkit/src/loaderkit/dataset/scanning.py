"""Checking a source's samples on every core, and writing their manifest."""

import json
import shutil
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Any, TypeVar

from loaderkit.dataset.index import Index, Sample, some_of
from loaderkit.dataset.left_out import LeftOut
from loaderkit.dataset.manifest import (
    EXTENTS,
    MANIFEST,
    PLACES,
    Dataset,
    Entry,
    Options,
    Source,
    Target,
    UserError,
    content_hash,
    image_name,
)
from loaderkit.files.bundle import BundleWriter
from loaderkit.files.trees import Tree
from loaderkit.media.image.checking import Checked, fitted
from loaderkit.media.image.images import Picture
from loaderkit.media.image.oddities import Oddities
from loaderkit.media.medium import medium_of
from loaderkit.parallel import cores, in_processes, request_files

TASK_BYTES, MOST_IN_A_TASK = 4_000_000, 256
MOST_UNREADABLE_NAMED = 100
# How the keys of the tally begin for what is lost, but is in no warning.
LOSSES = ("boxes dropped", "left out: repeated", "passed over: outside")

Task = list[tuple[str | bytes, list[int] | None]]  # each image's path or bytes, and its stated size


class Importer:
    """Takes samples one at a time, and keeps only totals.

    One that is no local file is copied into the folder, unless the loader reads it where it lies: `copies` is then off.
    """

    def __init__(self, source: Source, folder: Path, copies: bool = True) -> None:
        self.source, self.folder, self.copies = source, folder, copies
        self.manifest, self.places = (folder / MANIFEST).open("w"), (folder / PLACES).open("w")
        self.bundle = BundleWriter(folder) if source.traits.bundled else None
        self.count = self.total_bytes = self.max_bytes = self.converted_bytes = self.boxes = 0
        self.resize, self.units, self.medium = False, 0, medium_of(source.medium)
        self.settings: Options = {}
        self.tally: Counter[str] = Counter()  # what was passed over, dropped or kept
        self.converted: Counter[str] = Counter()
        self.encodings: set[str] = set()  # of the images that it has kept
        self.unreadable: list[str] = []
        self.cut_off: list[str] = []  # those of them that stand for an unknown number of samples
        self.oddities, self.warnings = Oddities(), list[str]()
        self._checked = self._checked_bytes = 0

    def progress(self) -> None:
        """Called for every file, for whoever watches for a hang."""

    def start(self) -> None:
        self.settings = self.medium.start(self.source, self.folder)

    def take_index(self, tree: Tree, index: Index) -> list[str]:
        """Returns the classes."""
        self.start()
        self.take(index.images(), tree)
        if not self.source.at_most and (self.source.samples or 0) > self._checked:
            raise self.source.too_few(self._checked)
        for sample in index.lost_samples():
            self._note(sample, sample.fault)
        if index.relabel:
            self.relabel(index.relabel)
        (self.folder / EXTENTS).write_text(json.dumps(index.extents))
        self.tally += index.tally
        self.warnings += index.warnings
        return index.classes

    def take(self, samples: Iterable[Sample], tree: Tree | None = None) -> None:
        """Those that come without their data are the tree's files."""
        source, waiting = self.source, deque[list[Sample]]()

        def fetched(sample: Sample) -> Sample:
            assert tree
            try:
                return sample if sample.data is not None else sample._replace(data=tree.read(sample.name))
            except FileNotFoundError:
                return sample  # which the check then names

        def tasks() -> Iterator[Task]:
            for some in self._in_tasks(tree.each(fetched, samples) if tree and tree.remote else samples):
                waiting.append(some)
                files = (f"{source.path}/{each.name}" if each.data is None else each.data for each in some)
                yield list(zip(files, (each.target.get("size") for each in some), strict=True))

        def check_all(task: Task) -> list[Checked | str]:
            request_files(file for file, _ in task if isinstance(file, str))
            return [self.medium.check(file, stated_size, source) for file, stated_size in task]

        try:
            with in_processes(check_all, cores()) as run:
                for results in run(tasks()):
                    for sample, checked in zip(waiting.popleft(), results, strict=True):
                        self._note(sample, sample.fault or checked)
        except BrokenExecutor:
            names = some_of(each.name for some in waiting for each in some)
            raise UserError(f"a decoder crashed or ran out of memory on one of {names}") from None

    def _in_tasks(self, samples: Iterable[Sample]) -> Iterator[list[Sample]]:
        """A task also ends once it holds enough bytes, as large samples may follow small ones."""
        task: list[Sample] = []
        held_bytes = 0
        for sample in samples:
            task.append(sample)
            held_bytes += len(sample.data or b"")
            if len(task) >= self._task_size() or held_bytes >= TASK_BYTES:
                yield task
                task = []
                held_bytes = 0
        if task:
            yield task

    def _task_size(self) -> int:
        fitting = TASK_BYTES * self._checked // max(self._checked_bytes, 1)
        return max(min(fitting, self._checked // 4, MOST_IN_A_TASK), 1)

    def _note(self, sample: Sample, checked: Checked | str) -> None:
        self.progress()
        self._checked += 1
        if isinstance(checked, str):
            self.unreadable.append(f"{sample.name} ({checked})")
            if sample.hides_more:
                self.cut_off.append(self.unreadable[-1])
            return
        self._checked_bytes += max(checked.length, checked.original_length)
        target = sample.target | (checked.facts or {})
        if "boxes" in target:
            target, outside = fitted(target, checked.picture.size, self.tally)
            self.oddities.note_boxes(sample, checked.picture, outside)
        self.oddities.note(sample.name, checked.picture)
        self.keep(sample._replace(target=target), checked)

    def add(self, picture: Picture, target: Target) -> None:
        """An image that needs no check."""
        length = len(picture.encoded)
        self.keep(Sample("", target, picture.encoded), Checked(picture, content_hash(picture.encoded), length, length))

    def keep(self, sample: Sample, checked: Checked) -> None:
        """A local file stays where it is if it is unchanged. Some libraries need its name to be UTF-8."""
        picture, name = checked.picture, sample.name
        unchanged = not picture.converted_from and name.isprintable()
        if picture.converted_from:
            self.converted[picture.converted_from] += 1
            self.converted_bytes += checked.length
        if not (stays := unchanged and sample.data is None):
            name = image_name(self.count, self.source.traits.suffix)
            if self.copies or not (unchanged and self.count):  # a transform is tried on the first
                data = picture.encoded or sample.data or Path(self.source.path, sample.name).read_bytes()
                self._write(name, data)
            elif self.bundle:
                self.bundle.append(b"")  # later samples are found by their number
        self.manifest.write(Entry(self.count, name, stays, checked.hash, *picture.size, sample.target).line())
        if self.source.path and sample.data is not None:
            place = [sample.pack or sample.name, sample.key, sample.part, checked.original_length, unchanged]
            self.places.write(json.dumps(place) + "\n")
        self.count += 1
        self.encodings.add(picture.encoding)
        self.units += sample.target.get("length", 0)
        self.boxes += len(sample.target.get("boxes", ()))
        self.total_bytes += checked.length
        self.max_bytes = max(self.max_bytes, checked.length)
        self.resize |= picture.size != (self.source.size, self.source.size)

    def _write(self, name: str, data: bytes) -> None:
        if self.bundle:
            self.bundle.append(data)
        else:
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_bytes(data)

    def close(self) -> None:
        if self.bundle:
            self.bundle.close()
        self.manifest.close()
        self.places.close()

    def relabel(self, labels: list[int]) -> None:
        self.close()
        with (self.folder / MANIFEST).open() as old, (new := self.folder / f"{MANIFEST}.new").open("w") as manifest:
            for entry in map(json.loads, old):
                manifest.write(json.dumps(entry | {"target": {"label": labels[entry["target"]["label"]]}}) + "\n")
        new.replace(self.folder / MANIFEST)

    def encoding(self) -> str:
        if not self.source.encoding:  # its samples aren't images
            return ""
        return "mixed" if len(self.encodings) > 1 else min(self.encodings)

    def left_out(self) -> LeftOut:
        losses = {reason: count for reason, count in self.tally.items() if reason.startswith(LOSSES)}
        return LeftOut(
            kept=self.count,
            boxes=self.boxes,
            unreadable=self.unreadable,
            cut_off=self.cut_off,
            tally=losses,
            warnings=self.warnings,
        )

    def finish(self, classes: list[str]) -> Dataset:
        source = self.source
        if self.unreadable and not source.skip_unreadable:
            raise UserError(
                f"{len(self.unreadable)} unreadable {source.traits.noun}(s): "
                f"{some_of(self.unreadable, MOST_UNREADABLE_NAMED)}. "
                "Set `skip_unreadable: true` on the dataset to leave them out"
            )
        if not self.count:
            reasons = f": {some_of(self.unreadable)}" if self.unreadable else ""
            raise UserError(f"the dataset has no readable {source.traits.noun}{reasons}")
        facts: dict[str, Any] = {key: getattr(source, key) for key in ("task", "size", "mean", "std")}
        facts["encoding"] = self.encoding()
        facts |= {"medium": source.medium, "settings": self.settings, "units": self.units}
        facts |= {key: getattr(self, key) for key in ("folder", "count", "total_bytes", "max_bytes", "resize")}
        return Dataset(**facts, **Dataset.lying_at(source.path), classes=classes, levels=self.oddities.levels())


SomeImporter = TypeVar("SomeImporter", bound=Importer)


def scan(
    source: Source, make: Callable[[Source], SomeImporter], fill: Callable[[SomeImporter], list[str]]
) -> tuple[SomeImporter, list[str]]:
    """A filled importer, and the classes. If the images show that they need another rule, all are checked again."""
    while True:
        importer = make(source)
        try:
            classes = fill(importer)
        finally:
            importer.close()
        if (better := importer.oddities.settled(source)) == source:
            importer.warnings += importer.oddities.warnings()
            return importer, classes
        source = better
        shutil.rmtree(importer.folder)
        importer.folder.mkdir()
