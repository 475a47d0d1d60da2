"""Telling what each field of a batch holds, from its shape, type, name and values."""

import re
from enum import StrEnum

import numpy as np

from loaderbench.profile.analysis.batch_values import Field

MOST_CHANNELS = 4
SMALLEST_SIDE = 16
SHORTEST_WAVEFORM = 2000
MOST_MASK_VALUES = 256
MASK_NAME = re.compile(r"mask|seg|label|target|annot|\bgt", re.IGNORECASE)
BOX_NAME = re.compile(r"box", re.IGNORECASE)


class Kind(StrEnum):
    IMAGES = "images"  # also volumes, clips and spectrograms
    MASKS = "masks"
    BOXES = "boxes"
    LABELS = "labels"  # one whole number for each sample or box
    TOKENS = "tokens"  # a sequence of whole numbers for each sample
    TOKEN_MASK = "token mask"  # such as an attention mask
    WAVEFORMS = "waveforms"
    OTHER = "other"


def kinds_of(fields: list[Field]) -> dict[str, Kind]:
    """Returns each field's kind, by its name."""
    kinds: dict[str, Kind] = {}
    for field in fields:
        images = [other for other in fields if kinds.get(other.name) == Kind.IMAGES]
        kinds[field.name] = _kind_of(field, images)
    return kinds


def of_kind(fields: list[Field], kind: Kind) -> list[Field]:
    kinds = kinds_of(fields)
    return [field for field in fields if kinds[field.name] == kind]


def spatial_shape(field: Field) -> tuple[int, ...]:
    """Returns a row's axes without those of the channels."""
    return tuple(length for length in field.row_shape if length > MOST_CHANNELS)


def _kind_of(field: Field, images: list[Field]) -> Kind:
    shape = field.row_shape
    spatial = spatial_shape(field)
    if shape[-1:] == (4,) and len(shape) <= 2 and (BOX_NAME.search(field.name) or (images and len(shape) == 2)):
        return Kind.BOXES
    if len(spatial) >= 2 and min(spatial[-2:]) >= SMALLEST_SIDE:
        if images and _holds_masks(field):
            return Kind.MASKS
        return Kind.IMAGES if field.is_float or field.dtype in ("uint8", "uint16", "int16") else Kind.OTHER
    if len(spatial) == 1 and spatial[0] >= SHORTEST_WAVEFORM and (field.is_float or field.dtype == "int16"):
        return Kind.WAVEFORMS
    if field.is_float:
        return Kind.OTHER
    if shape in ((), (1,)) or (images and field.snapshots[0].is_list and len(shape) == 1):
        return Kind.LABELS
    if len(shape) == 1 and not images:
        return Kind.TOKEN_MASK if np.isin(field.values, (0, 1)).all() else Kind.TOKENS
    return Kind.OTHER


def _holds_masks(field: Field) -> bool:
    """Returns whether a field that comes after images is their masks: most of its neighbouring values are equal."""
    if field.dtype in ("bool", "int32", "int64"):
        return True
    rows = [row.squeeze() for row in field.first_rows if row.size]
    if not rows:
        return False
    long_axis = int(np.argmax(rows[0].shape))
    flat_share = np.mean([np.mean(np.diff(row.astype(float), axis=long_axis) == 0) for row in rows if row.ndim >= 2])
    return bool(flat_share > (0.5 if MASK_NAME.search(field.name) else 0.75))
