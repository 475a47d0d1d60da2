"""Recognising the dataset in a state that an earlier release's export saved.

Release 0.1.0 made JPEGs of PNGs and of the images that it converted, and earlier releases made FLAC copies of MP3s that
state no length. A state names its dataset by a digest of the manifest, so the same files have another digest now.
"""

import hashlib
import io
from dataclasses import replace

from PIL import Image

from loaderkit.dataset.manifest import Dataset, Entry, image_name
from loaderkit.dataset.source import content_hash
from loaderkit.media.audio.sounds import COUNTED
from loaderkit.media.image.formats import encode, is_png

# These libraries' order of samples depends on shards that are cut by size in bytes. The samples now have other sizes,
# so resuming from an old state would lose and repeat samples.
ORDERED_BY_BYTES = ("datasets", "litdata", "mosaic")


def earlier_digest(dataset: Dataset, library: str) -> str | None:
    """Returns the dataset's digest in an earlier release, or None if it was the same or that state can't be used."""
    if library in ORDERED_BY_BYTES:
        return None
    if dataset.encoding in ("png", "mixed"):
        entries = (_as_jpeg(entry, data) if is_png(data) else entry for entry, data in dataset.samples())
    elif any(COUNTED in entry.target for entry in dataset.entries()):
        entries = (_as_flac(entry, dataset) if COUNTED in entry.target else entry for entry in dataset.entries())
    else:
        return None
    digest = hashlib.sha256()
    for entry in entries:
        digest.update(entry.line().encode())
    return digest.hexdigest()[: len(content_hash(b""))]


def _as_flac(entry: Entry, dataset: Dataset) -> Entry:
    """Returns an MP3's entry as it was when a FLAC copy stood in for the file.

    The entry keeps today's length, so that no digest matches if the copy was cut short. Recordings are put into batches
    by their lengths, so a state from then would lose and repeat some.
    """
    import soundfile

    try:
        channels, rate = soundfile.read(io.BytesIO(dataset.read(entry)), dtype="float32", always_2d=True)
    except soundfile.LibsndfileError:  # that release left it out, so no digest matches
        return entry
    flac = io.BytesIO()
    soundfile.write(flac, channels.mean(axis=1).clip(-1, 1), rate, "PCM_16", format="FLAC")
    target = {key: value for key, value in entry.target.items() if key != COUNTED} | {"channels": 1}
    name = dataset.file_name(entry.id)
    return replace(entry, file=name, in_source=False, hash=content_hash(flac.getvalue()), target=target)


def _as_jpeg(entry: Entry, png: bytes) -> Entry:
    image = Image.open(io.BytesIO(png))
    image.load()
    image.info.clear()
    jpeg = encode(image, "jpeg", quality=95, subsampling=0).encoded
    return replace(entry, file=image_name(entry.id), in_source=False, hash=content_hash(jpeg))
