"""The layout `random`: made-up samples of any medium. By default they are the paper's JPEGs of uniform noise."""

from loaderkit.dataset.scanning import Importer
from loaderkit.dataset.source import Source
from loaderkit.layouts.common import schemas
from loaderkit.layouts.generated import documents, images, recordings, videos
from loaderkit.media.traits import TRAITS

ABOUT = {
    "keys": ["task", "encoding", "holdout"],
    "own": {"varied": {"type": "boolean"}, "medium": {"enum": list(TRAITS)}, **schemas.TOKEN_KEYS, **schemas.CLIP_KEYS},
    "defaults": {"samples": 45_000, "classes": [str(label) for label in range(20)]},
    "by_task": {"classification": {"size": 256, "mean": [0.5] * 3, "std": [0.2] * 3}, "detection": {"size": 64}},
    "by_medium": {"text": documents.DEFAULTS, "audio": recordings.DEFAULTS, "video": videos.DEFAULTS},
}

GENERATORS = {"image": images, "text": documents, "audio": recordings, "video": videos}


def likely_bytes(source: Source) -> float:
    """Returns about how large one sample will be."""
    return GENERATORS[source.medium].likely_bytes(source)


def build(source: Source, importer: Importer) -> list[str]:
    """Generates and imports the samples, and returns the classes."""
    GENERATORS[source.medium].generate(source, importer)
    return source.classes
