"""Generate, unpack or scan a dataset, and write its manifest."""

import importlib
import tarfile
import zipfile
from collections import Counter
from pathlib import PurePath

from loaderbench.disk import empty_folder, require_free_space
from loaderbench.errors import UserError
from loaderbench.heartbeat import beat
from loaderbench.manifest import HELD_OUT
from loaderbench.media.images import Picture
from loaderbench.model.jobs import DatasetJob
from loaderbench.model.records import DatasetFacts, DatasetResult
from loaderbench.model.serial import from_json
from loaderbench.portable.dataset import MANIFEST, Target
from loaderbench.portable.importer import Importer

USUAL_SUFFIXES = {"jpeg": (".jpg", ".jpeg"), "png": (".png",)}


class HoldingOut(Importer):
    """Passes the source's `holdout` on to another importer."""

    aside: Importer

    def progress(self) -> None:
        beat()

    def add(self, picture: Picture, target: Target, name: str = "") -> None:
        beat()
        if name and not picture.converted_from and PurePath(name).suffix not in USUAL_SUFFIXES[self.source.encoding]:
            self.tally["converted: extension only"] += 1
        # At even steps, so that each class of a sorted dataset gives its share.
        if self.aside.count < int((self.count + self.aside.count + 1) * self.source.holdout + 1e-6):
            self.aside.add(picture, target, name)
        else:
            super().add(picture, target, name)


def run(job: DatasetJob) -> DatasetResult:
    source, folder = job.source, empty_folder(job.data)
    require_free_space(folder, job.new_bytes, "the dataset")
    kind = importlib.import_module(f"loaderbench.sources.{source.kind}")
    held_out = empty_folder(folder / HELD_OUT)
    with (folder / MANIFEST).open("w") as manifest, (held_out / MANIFEST).open("w") as manifest_aside:
        importer = HoldingOut(source, folder, manifest)
        aside = importer.aside = Importer(source, held_out, manifest_aside)
        try:
            dataset = importer.finish(kind.build(source, importer))
        except (tarfile.TarError, zipfile.BadZipFile) as error:
            raise UserError(f"cannot unpack {' or '.join(source.archives.values())}: {error}") from None
    if source.holdout and not aside.count:
        raise UserError(f"`holdout: {source.holdout}` of {dataset.count} images is no image")
    converted, unreadable = importer.converted + aside.converted, len(importer.unreadable)
    tally = importer.tally + Counter({f"converted: {what}": count for what, count in converted.items()})
    tally += Counter({"held out": aside.count, "left out: unreadable": unreadable})
    counts = [f"{dataset.count:,} images", *(f"{count:,} {what}" for what, count in sorted(tally.items()))]
    return DatasetResult(
        dataset=from_json(DatasetFacts, vars(dataset) | {"held_out_count": aside.count}),
        tally=dict(tally),
        converted=dict(converted),
        unreadable=unreadable,
        headline="; ".join(counts),
    )
