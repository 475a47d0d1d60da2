"""The stage that generates, unpacks or scans a dataset, and writes its manifest."""

import importlib
import sys
import tarfile
import zipfile
from collections import Counter
from pathlib import Path

from loaderbench.errors import UserError
from loaderbench.host.disk import empty_folder, require_free_space
from loaderbench.results.datasets import HELD_OUT
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.jobs import DatasetJob
from loaderbench.schema.records import DatasetFacts, DatasetResult
from loaderbench.schema.serial import from_json
from loaderkit.dataset.index import Sample
from loaderkit.dataset.manifest import Dataset
from loaderkit.dataset.scanning import Importer, scan, scan_files
from loaderkit.dataset.source import Source
from loaderkit.errors import some_of
from loaderkit.media.checked import Checked

USUAL_SUFFIXES = {"jpeg": (".jpg", ".jpeg"), "png": (".png",)}
ROUNDING = 1e-6  # so that 10 times 0.1 counts as a whole sample


class HoldingOut(Importer):
    """An importer that passes the source's `holdout` share of the samples on to another importer, `aside`."""

    def __init__(self, source: Source, folder: Path) -> None:
        super().__init__(source, folder)
        self.aside = Importer(source, empty_folder(folder / HELD_OUT))
        self.aside.encodings = self.encodings  # one encoding is recorded for both parts

    def progress(self) -> None:
        beat()

    def keep(self, sample: Sample, checked: Checked) -> None:
        beat()
        is_unchanged_file = sample.data is None and not checked.content.converted_from
        if is_unchanged_file and not sample.name.endswith(USUAL_SUFFIXES.get(checked.content.encoding, "")):
            self.tally["converted: extension only"] += 1
        # Samples are held out at regular intervals, so that a dataset sorted by class gives the same share of each
        # class.
        so_far = self.count + self.aside.count + 1
        if self.aside.count < int(so_far * self.source.holdout + ROUNDING):
            self.aside.keep(sample, checked)
        else:
            super().keep(sample, checked)

    def relabel(self, labels: list[int]) -> None:
        super().relabel(labels)
        self.aside.relabel(labels)

    def close(self) -> None:
        super().close()
        self.aside.close()


def run(job: DatasetJob) -> DatasetResult:
    source = job.source
    folder = empty_folder(job.data)
    require_free_space(folder, job.new_bytes, "the dataset")
    importer, classes = _scan(source, folder)
    _log_faults(importer)
    dataset = importer.finish(classes)
    aside = importer.aside
    if source.holdout and not aside.count:
        raise UserError(f"`holdout: {source.holdout}` of {dataset.count} images is no image")

    converted = importer.converted + aside.converted
    tally = importer.tally + Counter({f"converted: {reason}": count for reason, count in converted.items()})
    tally += Counter({"held out": aside.count, "left out: unreadable": len(importer.unreadable)})
    return DatasetResult(
        dataset=from_json(DatasetFacts, dataset.facts() | {"held_out_count": aside.count}),
        tally=dict(tally),
        converted=dict(converted),
        converted_bytes=importer.converted_bytes,
        unreadable=len(importer.unreadable),
        warnings=importer.warnings,
        headline=_headline(dataset, tally, importer.warnings),
    )


def _scan(source: Source, folder: Path) -> tuple[HoldingOut, list[str]]:
    """Returns the filled importer and the classes. A user's files are scanned as an export scans them."""
    layout = importlib.import_module(f"loaderkit.layouts.{source.kind}")

    def new_importer(settled: Source) -> HoldingOut:
        return HoldingOut(settled, folder)

    if source.path:
        return scan_files(layout, source, new_importer)
    try:
        return scan(source, new_importer, lambda importer: layout.build(source, importer))
    except (tarfile.TarError, zipfile.BadZipFile) as error:
        raise UserError(f"cannot unpack {' or '.join(source.archives.values())}: {error}") from None


def _log_faults(importer: Importer) -> None:
    """Writes every unreadable sample and every warning into the job's log, and adds a warning of cut-off files."""
    if importer.unreadable:
        heading = "Left out as unreadable" if importer.source.skip_unreadable else "Unreadable"
        print(f"{heading}: {'; '.join(importer.unreadable)}", file=sys.stderr)
    if importer.cut_off:
        nouns = f"{importer.source.traits.noun}s"
        importer.warnings.append(f"an unknown number of {nouns} can't be read: {some_of(importer.cut_off)}")
    for warning in importer.warnings:
        print(f"Warning: {warning}.", file=sys.stderr)


def _headline(dataset: Dataset, tally: Counter[str], warnings: list[str]) -> str:
    traits = dataset.traits
    amount = f"{dataset.count:,} {traits.noun}s"
    if dataset.units:
        amount += f" of {dataset.units / traits.counted_in:,.0f} {traits.unit}"
    counts = [f"{count:,} {reason}" for reason, count in sorted(tally.items())]
    return ". Warning: ".join(["; ".join([amount, *counts]), *warnings])
