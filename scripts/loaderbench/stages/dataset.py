"""Generate, unpack or scan a dataset, and write its manifest."""

import importlib
import tarfile
import zipfile
from pathlib import Path

from loaderbench.disk import empty_folder, require_free_space
from loaderbench.errors import UserError
from loaderbench.manifest import HELD_OUT, MANIFEST, ManifestWriter
from loaderbench.records import Json


def run(job: Json) -> Json:
    settings = job["settings"]
    folder = empty_folder(Path(job["output"]).parent / "data")
    require_free_space(folder, job["new_bytes"], "the dataset")
    kind = importlib.import_module(f"loaderbench.datasets.{settings['kind']}")
    aside = empty_folder(folder / HELD_OUT)
    with (folder / MANIFEST).open("w") as manifest, (aside / MANIFEST).open("w") as manifest_aside:
        writer, held_out = ManifestWriter(folder, manifest), ManifestWriter(aside, manifest_aside)
        writer.held_out, writer.held_out_share = held_out, settings.get("holdout", 0)
        try:
            classes = kind.build(settings, writer)
        except (tarfile.TarError, zipfile.BadZipFile) as error:
            raise UserError(f"cannot unpack {' or '.join(settings['archives'].values())}: {error}") from None
    if not writer.count:
        raise UserError("the dataset has no readable image")
    if held_out.count:
        writer.tally["held out"] = held_out.count
    elif writer.held_out_share:
        raise UserError(f"`holdout: {writer.held_out_share}` of {writer.count} images is no image")
    facts = {
        **{key: settings[key] for key in ("task", "size", "mean", "std")},
        "encoding": settings.get("encoding", "jpeg"),
        "classes": classes,
        "count": writer.count,
        "held_out_count": held_out.count,
        "total_bytes": writer.total_bytes,
        "resize": writer.sizes != {(settings["size"], settings["size"])},
        "max_bytes": writer.max_bytes,
    }
    counts = [f"{writer.count:,} images", *(f"{count:,} {what}" for what, count in sorted(writer.tally.items()))]
    return {"dataset": facts, "tally": dict(writer.tally), "headline": "; ".join(counts)}
