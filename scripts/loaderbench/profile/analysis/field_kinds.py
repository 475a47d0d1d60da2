"""Telling what each field of a batch holds, from its shape, type, name and values."""

import math
import re
from enum import StrEnum

import numpy as np

from loaderbench.profile.analysis.batch_values import Field

MOST_CHANNELS = 4
SMALLEST_SIDE = 16
SHORTEST_WAVEFORM = 2000
MASK_NAME = re.compile(r"mask|seg|label|target|annot|\bgt", re.IGNORECASE)
BOX_NAME = re.compile(r"box", re.IGNORECASE)
IMAGE_NAME = re.compile(r"im(a?ge?)?s?\b|pixel_values|input", re.IGNORECASE)
LABEL_NAME = re.compile(r"label|cls|class|categor|target", re.IGNORECASE)
# The names of fields that only describe a sample or a batch.
METADATA_NAME = re.compile(r"idx|index|indices|\bid\b|image_id|shape|size|crowd|\.(ptr|batch)$|_meta", re.IGNORECASE)
# The names of fields that are not what the model learns from.
SIDE_INPUT_NAME = re.compile(r"mask|weight|position|type_ids|label|target|decoder", re.IGNORECASE)
MOST_FLOAT_CLASSES = 10  # in a field whose name doesn't say that it holds labels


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
    for field in sorted(fields, key=_is_named_as_masks):  # masks are known by the images before them
        images = [other for other in fields if kinds.get(other.name) == Kind.IMAGES]
        kinds[field.name] = _kind_of(field, images)
    return kinds


def of_kind(fields: list[Field], kind: Kind) -> list[Field]:
    kinds = kinds_of(fields)
    return [field for field in fields if kinds[field.name] == kind]


def main_input(fields: list[Field]) -> Field | None:
    """Returns the field that the model most likely learns from."""
    kinds = kinds_of(fields)
    candidates = [field for field in fields if not SIDE_INPUT_NAME.search(field.name) and field.values.size]
    for field in candidates:
        if kinds[field.name] in (Kind.IMAGES, Kind.WAVEFORMS, Kind.TOKENS):
            return field
        if field is fields[0] and field.name == "[0]" and field.is_float and math.prod(field.row_shape) > 1:
            return field
    for field in candidates:
        is_a_table = kinds[field.name] == Kind.OTHER and field.is_float and math.prod(field.row_shape) > 1
        if is_a_table and not METADATA_NAME.search(field.name):
            return field
    return None


def spatial_shape(field: Field) -> tuple[int, ...]:
    """Returns a row's axes without those of the channels."""
    return tuple(length for length in field.row_shape if length > MOST_CHANNELS)


def _is_named_as_masks(field: Field) -> bool:
    return bool(MASK_NAME.search(field.name)) and not IMAGE_NAME.search(field.name)


def _kind_of(field: Field, images: list[Field]) -> Kind:
    shape = field.row_shape
    spatial = spatial_shape(field)
    if shape[-1:] == (4,) and len(shape) <= 2 and (BOX_NAME.search(field.name) or (images and len(shape) == 2)):
        return Kind.BOXES
    if len(spatial) >= 2 and min(spatial[-2:]) >= SMALLEST_SIDE:
        if images and _holds_masks(field) and not _is_another_view(field, images[0]):
            return Kind.MASKS
        return Kind.IMAGES if field.is_float or field.dtype in ("uint8", "uint16", "int16") else Kind.OTHER
    if len(spatial) == 1 and spatial[0] >= SHORTEST_WAVEFORM and (field.is_float or field.dtype == "int16"):
        return Kind.OTHER if _holds_amounts(field) else Kind.WAVEFORMS
    if METADATA_NAME.search(field.name) and not LABEL_NAME.search(field.name):
        return Kind.OTHER
    if field.is_float:
        return Kind.LABELS if shape in ((), (1,)) and _holds_classes(field) else Kind.OTHER
    if shape in ((), (1,)) or (images and field.snapshots[0].is_list and len(shape) == 1):
        return Kind.LABELS
    if len(shape) == 1 and not images:
        return Kind.TOKEN_MASK if np.isin(field.values, (0, 1)).all() else Kind.TOKENS
    return Kind.OTHER


def _holds_amounts(field: Field) -> bool:
    """Returns whether some values are positive and none is negative, as with counts and spectra but not with sound."""
    arrays = [field.values, *field.first_rows]
    return any((array > 0).any() for array in arrays) and not any((array < 0).any() for array in arrays)


def _holds_classes(field: Field) -> bool:
    """Returns whether a field of floats holds the numbers of classes."""
    values = field.values
    if not values.size or not np.isfinite(values).all() or (values != values.round()).any():
        return False
    return bool(LABEL_NAME.search(field.name)) or 1 < len(np.unique(values)) <= MOST_FLOAT_CLASSES


def _holds_masks(field: Field) -> bool:
    """Returns whether a field that comes after images is their masks: most of its neighbouring values are equal."""
    if field.dtype in ("bool", "int32", "int64"):
        return True
    rows = [row for row in field.first_rows if row.size > 1]
    if not rows or (IMAGE_NAME.search(field.name) and not MASK_NAME.search(field.name)):
        return False
    return bool(np.mean(list(map(flat_share, rows))) > (0.5 if MASK_NAME.search(field.name) else 0.75))


def _is_another_view(field: Field, images: Field) -> bool:
    """Returns whether a field is flat only because it is like the images, as digits and drawings are."""
    if MASK_NAME.search(field.name) or (field.dtype, field.row_shape) != (images.dtype, images.row_shape):
        return False
    return all(flat_share(row) > 0.5 for row in images.first_rows if row.size > 1)


def flat_share(row: np.ndarray) -> float:
    """Returns the share of a row's values that equal the next one along its longest axis."""
    lines = np.moveaxis(row, int(np.argmax(row.shape)), 0)
    return float(np.mean(lines[1:] == lines[:-1]))
