"""Generate, unpack or scan a dataset, and write its manifest."""

import importlib
import sys
import tarfile
import zipfile
from collections import Counter
from pathlib import Path

from loaderbench.errors import UserError
from loaderbench.host.disk import empty_folder, require_free_space
from loaderbench.manifest import HELD_OUT
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.jobs import DatasetJob
from loaderbench.schema.records import DatasetFacts, DatasetResult
from loaderbench.schema.serial import from_json
from loaderkit.dataset.index import Sample, some_of
from loaderkit.dataset.manifest import Source
from loaderkit.dataset.scanning import Importer, scan
from loaderkit.files.trees import open_tree
from loaderkit.media.image.checking import Checked

USUAL_SUFFIXES = {"jpeg": (".jpg", ".jpeg"), "png": (".png",)}


class HoldingOut(Importer):
    """Passes the source's `holdout` on to another importer."""

    def __init__(self, source: Source, folder: Path) -> None:
        super().__init__(source, folder)
        self.aside = Importer(source, empty_folder(folder / HELD_OUT))
        self.aside.encodings = self.encodings  # one encoding is recorded for both parts

    def progress(self) -> None:
        beat()

    def keep(self, sample: Sample, checked: Checked) -> None:
        beat()
        is_unchanged_file = sample.data is None and not checked.picture.converted_from
        if is_unchanged_file and not sample.name.endswith(USUAL_SUFFIXES.get(checked.picture.encoding, "")):
            self.tally["converted: extension only"] += 1
        # At even steps, so that each class of a sorted dataset gives its share.
        if self.aside.count < int((self.count + self.aside.count + 1) * self.source.holdout + 1e-6):
            self.aside.keep(sample, checked)
        else:
            super().keep(sample, checked)

    def relabel(self, labels: list[int]) -> None:
        super().relabel(labels)
        self.aside.relabel(labels)

    def close(self) -> None:
        super().close()
        self.aside.close()


def _log_faults(importer: Importer) -> None:
    if importer.unreadable:
        what = "Left out as unreadable" if importer.source.skip_unreadable else "Unreadable"
        print(f"{what}: {'; '.join(importer.unreadable)}", file=sys.stderr)
    if importer.cut_off:
        nouns = f"{importer.source.traits.noun}s"
        importer.warnings.append(f"an unknown number of {nouns} can't be read: {some_of(importer.cut_off)}")
    for warning in importer.warnings:
        print(f"Warning: {warning}.", file=sys.stderr)


def run(job: DatasetJob) -> DatasetResult:
    source, folder = job.source, empty_folder(job.data)
    require_free_space(folder, job.new_bytes, "the dataset")
    kind = importlib.import_module(f"loaderkit.layouts.{source.kind}")

    def fill(importer: Importer) -> list[str]:
        if source.path:
            tree = open_tree(source.path)
            tree.progress = beat
            return importer.take_index(tree, kind.index(tree, importer.source))
        try:
            return kind.build(source, importer)
        except (tarfile.TarError, zipfile.BadZipFile) as error:
            raise UserError(f"cannot unpack {' or '.join(source.archives.values())}: {error}") from None

    importer, classes = scan(source, lambda source: HoldingOut(source, folder), fill)
    _log_faults(importer)
    dataset, aside = importer.finish(classes), importer.aside
    if source.holdout and not aside.count:
        raise UserError(f"`holdout: {source.holdout}` of {dataset.count} images is no image")
    converted, unreadable = importer.converted + aside.converted, len(importer.unreadable)
    tally = importer.tally + Counter({f"converted: {what}": count for what, count in converted.items()})
    tally += Counter({"held out": aside.count, "left out: unreadable": unreadable})
    in_units = f" of {dataset.units / source.traits.counted_in:,.0f} {source.traits.unit}" * bool(dataset.units)
    counts = [
        f"{dataset.count:,} {source.traits.noun}s{in_units}",
        *(f"{count:,} {what}" for what, count in sorted(tally.items())),
    ]
    return DatasetResult(
        dataset=from_json(DatasetFacts, vars(dataset) | {"held_out_count": aside.count}),
        tally=dict(tally),
        converted=dict(converted),
        converted_bytes=importer.converted_bytes,
        unreadable=unreadable,
        warnings=importer.warnings,
        headline=". Warning: ".join(["; ".join(counts), *importer.warnings]),
    )
