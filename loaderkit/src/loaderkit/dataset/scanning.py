"""Checking a source's samples on every core, and writing their manifest.

`scan` runs an `Importer` over the samples. The importer makes a `Step` for each sample, groups the steps into tasks,
and sends a worker process an `Order` for each step that needs a check. A check's *outcome* is a `Checked`, or a string
that says why the sample is unreadable. The outcomes are written in the source's order.
"""

import json
import shutil
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from enum import Enum, auto
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, TypeVar

from loaderkit.dataset.index import Index, Sample
from loaderkit.dataset.left_out import LeftOut
from loaderkit.dataset.manifest import (
    EXTENTS,
    MANIFEST,
    ORIGINALS,
    PLACES,
    Dataset,
    Entry,
    Original,
    Place,
    Target,
    image_name,
)
from loaderkit.dataset.source import Options, Source, content_hash
from loaderkit.errors import UserError, some_of
from loaderkit.files.bundle import BundleWriter
from loaderkit.files.trees import Tree, open_tree
from loaderkit.layouts.accounting.leftovers import leftover_warnings
from loaderkit.media.checked import Checked, Content
from loaderkit.media.medium import medium_of
from loaderkit.parallel import cores, in_processes, request_files

TASK_BYTES = 4_000_000  # that a process is given to check at once
MOST_IN_A_TASK = 256  # samples
MOST_UNREADABLE_NAMED = 100
# Prefixes of the tally's keys that count lost data which no other warning mentions. `left_out` reports these.
LOSSES = ("boxes dropped", "left out: repeated", "passed over: outside")


class Look(Enum):
    """How closely a sample is examined. Each member selects one of `Medium`'s methods."""

    WHOLE = auto()  # `check`: decode it, and make a converted copy if it needs one
    IN_PLACE = auto()  # `check_in_place`: decode it, but make no copy if a loader can convert it
    HEADER = auto()  # `check_header`: read only what the manifest needs
    PRESUMED = auto()  # `presume`: don't open its file


class Step(NamedTuple):
    """One sample on its way through the scan."""

    sample: Sample
    look: Look
    outcome: Checked | str | None = None  # set if the outcome is known without a check in a worker process


class Order(NamedTuple):
    """What a process needs to check one sample."""

    file: str | bytes  # its path, or its bytes
    stated_size: list[int] | None
    look: Look


class Importer:
    """Checks samples and writes their manifest into a folder. It keeps only totals in memory.

    A sample that has to be converted is written into the folder. With `copies`, so is every sample that lies in a shard
    or a bucket. Turn `copies` off for a loader that reads the user's shards or bucket directly.
    """

    def __init__(self, source: Source, folder: Path, copies: bool = True) -> None:
        self.source = source
        self.folder = folder
        self.copies = copies
        self.medium = medium_of(source.medium)
        self.oddities = self.medium.oddities()
        self.settings: Options = {}
        self._manifest = (folder / MANIFEST).open("w")
        self._places = (folder / PLACES).open("w")
        self._originals = (folder / ORIGINALS).open("w")
        self._bundle = BundleWriter(folder) if source.traits.bundled else None

        # Of the samples that are kept.
        self.count = 0
        self.total_bytes = 0
        self.max_bytes = 0
        self.boxes = 0
        self.units = 0
        self.resize = False
        self.encodings: set[str] = set()
        self.converted: Counter[str] = Counter()  # by the reason
        self.converted_bytes = 0

        self.tally: Counter[str] = Counter()  # what was passed over, dropped or kept
        self.unreadable: list[str] = []  # each one's name, with the reason
        self.cut_off: list[str] = []  # the entries of `unreadable` that may each hide an unknown number of samples
        self.warnings: list[str] = []
        self._seen = 0  # samples, readable or not
        self._seen_bytes = 0

    def progress(self) -> None:
        """Is called for every file, for a subclass that has to show that the scan hasn't hung."""

    def start(self) -> None:
        """Prepares the medium. Call it before `take`."""
        self.settings = self.medium.start(self.source, self.folder)

    def take_index(self, tree: Tree, index: Index) -> list[str]:
        """Checks and keeps all that a layout has found in the tree. Returns the classes."""
        self.start()
        self.take(index.images(), tree)
        if not self.source.at_most and (self.source.samples or 0) > self._seen:
            raise self.source.too_few(self._seen)
        for sample in index.lost_samples():
            assert sample.fault
            self._note(sample, sample.fault)
        if index.relabel:
            self.relabel(index.relabel)
        (self.folder / EXTENTS).write_text(json.dumps(index.extents))
        self.tally += index.tally
        self.warnings += index.warnings + leftover_warnings(tree, self.source, index)
        return index.classes

    def take(self, samples: Iterable[Sample], tree: Tree | None = None) -> None:
        """Checks the samples, and keeps the readable ones. Those that come without their data are the tree's files."""
        steps: Iterable[Step] = (Step(sample, self.look_for(sample, place)) for place, sample in enumerate(samples))
        if tree:
            steps = tree.each(lambda step: self._prepared(step, tree), steps)
        waiting = deque[list[Step]]()  # the tasks that are being checked

        def orders() -> Iterator[list[Order]]:
            for task in self._in_tasks(steps):
                waiting.append(task)
                yield [self._order_for(step) for step in task if step.outcome is None]

        try:
            with in_processes(self._check_all, cores()) as run:
                for results in run(orders()):
                    outcomes = iter(results)
                    for step in waiting.popleft():
                        self.note_step(step, step.outcome or next(outcomes), tree)
        except BrokenExecutor:
            names = [step.sample.name for task in waiting for step in task]
            raise UserError(f"a decoder crashed or ran out of memory on one of {some_of(names)}") from None

    def look_for(self, sample: Sample, place: int) -> Look:
        """Returns how closely the sample at this place of the source is examined."""
        return Look.WHOLE

    def _prepared(self, step: Step, tree: Tree) -> Step:
        """Returns the step with its outcome set if no check is needed, or else with a bucket's file downloaded."""
        sample = step.sample
        if sample.fault:
            return step._replace(outcome=sample.fault)
        if step.look is Look.PRESUMED:
            return self._presumed(step, tree)
        if tree.remote and sample.data is None:
            try:
                return step._replace(sample=sample._replace(data=tree.read(sample.name)))
            except FileNotFoundError:
                return step._replace(outcome="No such file or directory")
        return step

    def _presumed(self, step: Step, tree: Tree) -> Step:
        length, stamp = tree.stamp(step.sample.name)
        if not length:
            return step._replace(outcome="it is empty" if stamp else "No such file or directory")
        content = self.medium.presume(step.sample)
        assert content
        sample = step.sample._replace(data=b"") if tree.remote else step.sample  # None would stand for a local file
        return Step(sample, step.look, Checked(content, "", length, length))

    def _order_for(self, step: Step) -> Order:
        sample = step.sample
        file = f"{self.source.path}/{sample.name}" if sample.data is None else sample.data
        return Order(file, sample.target.get("size"), step.look)

    def _check_all(self, orders: list[Order]) -> list[Checked | str]:
        """Runs in another process."""
        checks = {
            Look.WHOLE: self.medium.check,
            Look.IN_PLACE: self.medium.check_in_place,
            Look.HEADER: self.medium.check_header,
        }
        request_files(order.file for order in orders if isinstance(order.file, str) and order.look is not Look.HEADER)
        return [checks[order.look](order.file, order.stated_size, self.source) for order in orders]

    def check_now(self, step: Step, tree: Tree) -> tuple[Step, Checked | str]:
        """Checks one sample in this process. Returns its step with the data from a bucket, and the outcome."""
        step = self._prepared(step, tree)
        return step, step.outcome or self._check_all([self._order_for(step)])[0]

    def _in_tasks(self, steps: Iterable[Step]) -> Iterator[list[Step]]:
        """Yields the steps in tasks. A task also ends once it holds enough bytes, as large samples may follow small."""
        task: list[Step] = []
        held_bytes = 0
        size = self._task_size()
        for step in steps:
            task.append(step)
            held_bytes += len(step.sample.data or b"")
            if len(task) >= size or held_bytes >= TASK_BYTES:
                yield task
                task = []
                held_bytes = 0
                size = self._task_size()
        if task:
            yield task

    def _task_size(self) -> int:
        """Returns how many samples go into a task. Tasks start small, so that a small dataset uses every core too."""
        fitting = TASK_BYTES * self._seen // max(self._seen_bytes, 1)
        return max(min(fitting, self._seen // 4, MOST_IN_A_TASK), 1)

    def note_step(self, step: Step, outcome: Checked | str, tree: Tree | None) -> None:
        """Is called with each sample's outcome, in the source's order."""
        self._note(step.sample, step.sample.fault or outcome)
        if isinstance(outcome, Checked) and step.look is not Look.PRESUMED:
            self._seen_bytes += max(outcome.length, outcome.original_length)

    def _note(self, sample: Sample, outcome: Checked | str) -> None:
        self.progress()
        self._seen += 1
        if isinstance(outcome, str):
            self.unreadable.append(f"{sample.name} ({outcome})")
            if sample.may_hide_more_rows:
                self.cut_off.append(self.unreadable[-1])
            return
        if outcome.facts:
            sample = sample._replace(target=sample.target | outcome.facts)
        target = self.oddities.note(sample, outcome.content, self.tally)
        self.keep(sample if target is sample.target else sample._replace(target=target), outcome)

    def add(self, content: Content, target: Target) -> None:
        """Keeps a generated sample, which needs no check."""
        length = len(content.encoded)
        self.keep(Sample("", target, content.encoded), Checked(content, content_hash(content.encoded), length, length))

    def keep(self, sample: Sample, checked: Checked) -> None:
        """Writes a readable sample into the manifest. A local file stays where it is, unless it was converted."""
        content = checked.content
        is_deferred = not checked.hash  # it is checked, and converted, when it is read
        is_converted = bool(content.converted_from) and not is_deferred
        # Some libraries can open a file only if its name is UTF-8.
        is_unchanged = is_deferred or (not is_converted and sample.name.isprintable())
        stays = is_unchanged and sample.data is None
        name = sample.name if stays else self._store(sample, content, is_unchanged)
        width, height = content.size
        self._manifest.write(Entry(self.count, name, stays, checked.hash, width, height, sample.target).line())
        if self.source.path and sample.data is not None:
            place = Place(sample.pack or sample.name, sample.key, sample.part, checked.original_length, is_unchanged)
            self._places.write(json.dumps(place) + "\n")
        if is_converted:
            self.converted[content.converted_from] += 1
            self.converted_bytes += checked.length
            if self.source.path and not sample.pack and self.medium.converts_when_read:
                self._originals.write(json.dumps(Original(self.count, sample.name, content.format)) + "\n")

        self.count += 1
        self.encodings.add(content.encoding)
        self.units += sample.target.get("length", 0)
        self.boxes += len(sample.target.get("boxes", ()))
        self.total_bytes += checked.length
        self.max_bytes = max(self.max_bytes, checked.length)
        self.resize |= content.size != (self.source.size, self.source.size)

    def _store(self, sample: Sample, content: Content, is_unchanged: bool) -> str:
        """Writes a sample into the dataset's folder if it is needed there. Returns its name in that folder."""
        name = image_name(self.count, self.source.traits.suffix)
        is_needed = self.copies or not is_unchanged or self.count == 0  # a transform is tried on the first sample
        data = b""
        if is_needed:
            data = content.encoded or sample.data or Path(self.source.path, sample.name).read_bytes()
        if self._bundle:
            self._bundle.append(data)  # even if it is empty, as later samples are found by their number
        elif is_needed:
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_bytes(data)
        return name

    def close(self) -> None:
        if self._bundle:
            self._bundle.close()
        self._manifest.close()
        self._places.close()
        self._originals.close()

    def relabel(self, labels: list[int]) -> None:
        """Closes the manifest, and replaces each sample's label `n` in it with `labels[n]`."""
        self.close()
        partial = self.folder / f"{MANIFEST}.new"
        with (self.folder / MANIFEST).open() as old, partial.open("w") as new:
            for line in old:
                entry = json.loads(line)
                entry["target"] = {"label": labels[entry["target"]["label"]]}
                new.write(json.dumps(entry) + "\n")
        partial.replace(self.folder / MANIFEST)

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
        """Returns the dataset, or raises if it has unreadable samples that may not be left out."""
        source = self.source
        noun = source.traits.noun
        if self.unreadable and not source.skip_unreadable:
            raise UserError(
                f"{len(self.unreadable)} unreadable {noun}(s): {some_of(self.unreadable, MOST_UNREADABLE_NAMED)}. "
                "Set `skip_unreadable: true` on the dataset to leave them out"
            )
        if not self.count:
            reasons = f": {some_of(self.unreadable)}" if self.unreadable else ""
            raise UserError(f"the dataset has no readable {noun}{reasons}")
        return Dataset(
            folder=self.folder,
            **Dataset.lying_at(source.path),
            task=source.task,
            classes=classes,
            count=self.count,
            total_bytes=self.total_bytes,
            max_bytes=self.max_bytes,
            size=source.size,
            resize=self.resize,
            mean=source.mean,
            std=source.std,
            encoding=self._encoding(),
            levels=self.oddities.levels(),
            medium=source.medium,
            settings=self.settings | self.oddities.finish(),
            units=self.units,
        )

    def _encoding(self) -> str:
        if not self.source.encoding:  # its medium has no choice of encodings
            return ""
        return "mixed" if len(self.encodings) > 1 else min(self.encodings)


SomeImporter = TypeVar("SomeImporter", bound=Importer)


def scan(
    source: Source, make: Callable[[Source], SomeImporter], fill: Callable[[SomeImporter], list[str]]
) -> tuple[SomeImporter, list[str]]:
    """Runs a scan. Returns the importer that `make` created, and the classes that `fill` returned.

    `fill` feeds the samples to the importer. If they turn out to need one common setting, such as one range of values
    for all 16-bit images, the scan is run again with that setting.
    """
    while True:
        importer = make(source)
        try:
            classes = fill(importer)
        finally:
            importer.close()
        settled = importer.oddities.settled(source)
        if settled == source:
            importer.warnings += importer.oddities.warnings()
            return importer, classes
        source = settled
        shutil.rmtree(importer.folder)
        importer.folder.mkdir()


def scan_files(
    layout: ModuleType, source: Source, make: Callable[[Source], SomeImporter]
) -> tuple[SomeImporter, list[str]]:
    """Scans a user's files, which that module of layouts/ finds. Returns what `scan` does."""

    def fill(importer: Importer) -> list[str]:
        tree = open_tree(source.path)
        tree.progress = importer.progress
        return importer.take_index(tree, layout.index(tree, importer.source))

    return scan(source, make, fill)
