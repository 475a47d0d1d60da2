"""Recognising the dataset in a state that an earlier release's export saved.

Release 0.1.0 made JPEGs of PNGs and of the images that it converted. A state names its dataset by a digest of the
manifest, so the same files have another digest now.
"""

import hashlib
import io
from dataclasses import replace

from PIL import Image

from loaderkit.dataset.manifest import Dataset, Entry, image_name
from loaderkit.dataset.source import content_hash
from loaderkit.media.image.formats import encode, is_png

# These libraries' order of samples depends on shards that are cut by size in bytes. The converted images now have other
# sizes, so resuming from an old state would lose and repeat samples.
ORDERED_BY_BYTES = ("datasets", "litdata", "mosaic")


def earlier_digest(dataset: Dataset, library: str) -> str | None:
    """Returns the dataset's digest in release 0.1.0, or None if it has no PNGs or the library can't use that state."""
    if dataset.encoding not in ("png", "mixed") or library in ORDERED_BY_BYTES:
        return None
    digest = hashlib.sha256()
    for entry, data in dataset.samples():
        digest.update((_as_jpeg(entry, data) if is_png(data) else entry).line().encode())
    return digest.hexdigest()[: len(content_hash(b""))]


def _as_jpeg(entry: Entry, png: bytes) -> Entry:
    image = Image.open(io.BytesIO(png))
    image.load()
    image.info.clear()
    jpeg = encode(image, "jpeg", quality=95, subsampling=0).encoded
    return replace(entry, file=image_name(entry.id), in_source=False, hash=content_hash(jpeg))
