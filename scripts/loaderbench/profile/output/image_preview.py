"""Drawing a batch's images as the model gets them, with their masks or boxes."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw
from scipy import ndimage

from loaderbench.profile.analysis.batch_values import Field
from loaderbench.profile.analysis.field_kinds import MOST_CHANNELS, Kind, of_kind
from loaderbench.profile.output.boxes import find_boxes

MOST_IMAGES = 8
MOST_FIELDS = 3  # such as two views of each image
SIDE = 220  # pixels on the page
NOT_FINITE = (255, 0, 255)
MASK_OPACITY = 0.45
MOST_CLASSES = 256  # a mask of floats with more values than this is soft
COLOURS = np.array(
    [ImageColor.getrgb(name) for name in ("#e69f00", "#56b4e9", "#009e73", "#f0e442", "#0072b2", "#d55e00", "#cc79a7")]
)
BOX_COLOUR = "#00ff66"


class Picture(NamedTuple):
    address: str  # a data URL
    label: str


class ImagePreview(NamedTuple):
    caption: str
    pictures: list[Picture]


def image_previews(fields: list[Field]) -> list[ImagePreview]:
    images = of_kind(fields, Kind.IMAGES)[:MOST_FIELDS]
    return [_preview(field, fields if field is images[0] else []) for field in images if field.first_rows]


def _preview(images: Field, fields: list[Field]) -> ImagePreview:
    """Draws one field. `fields` are those among which its masks, boxes and labels are looked for."""
    rows = images.first_rows[:MOST_IMAGES]
    values = np.concatenate([row.ravel() for row in rows]).astype(float)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    caption = f"batch{images.name}, drawn with {low:.3g} as black and {high:.3g} as white."
    if finite.size < values.size:
        caption += " Values that are not finite are magenta."
    if _channels_last(rows[0]).ndim > 3:
        caption += " Each is one slice or frame."
    masks = next(iter(of_kind(fields, Kind.MASKS)), None)
    if masks:
        caption += f" The colours are the values of batch{masks.name}, other than 0."
    boxes = find_boxes(fields, len(rows))
    if boxes:
        caption += f" The boxes are batch{boxes.field}, taken to be {boxes.layout}."

    pictures = []
    for position, row in enumerate(rows):
        mask = _classes(masks.first_rows[position], masks) if masks and position < len(masks.first_rows) else None
        picture = _picture(_channels_last(row), low, high, mask)
        if boxes:
            height, width = _size_in_the_script(images, position)
            for corners in boxes.corners(position, width, height):
                left, top, right, bottom = corners * np.tile(picture.size, 2)
                ImageDraw.Draw(picture).rectangle((left, top, right, bottom), outline=BOX_COLOUR, width=2)
        pictures.append(Picture(_data_url(picture), _label_of(position, images, fields)))
    return ImagePreview(caption, pictures)


def _channels_last(row: np.ndarray) -> np.ndarray:
    """Returns the row with its channels on the last axis. Of many channels, each is like a slice of a volume."""
    if row.ndim == 2:
        return row[..., None]
    short_axes = [axis for axis, length in enumerate(row.shape) if length <= MOST_CHANNELS]
    colour_axes = [axis for axis in short_axes if row.shape[axis] == 3]
    if not short_axes:
        return row[..., None]
    return np.moveaxis(row, (colour_axes or short_axes)[0], -1)


def _size_in_the_script(images: Field, position: int) -> tuple[int, int]:
    first = images.snapshots[0]
    shape = first.shapes[position] if first.is_list else images.row_shape
    height, width = [length for length in shape if length > MOST_CHANNELS][-2:]
    return height, width


def _classes(mask: np.ndarray, field: Field) -> np.ndarray:
    """Returns a whole number for each position, from a mask of classes, of one plane for each class, or a soft one."""
    mask = np.nan_to_num(mask.astype(float))
    if mask.ndim > 2 and mask.shape[-1] <= MOST_CHANNELS < mask.shape[0]:
        mask = np.moveaxis(mask, -1, 0)
    has_planes = mask.ndim > 2 and (field.snapshots[0].is_list or mask.shape[0] < min(mask.shape[1:]) / 2)
    if has_planes and len(mask) != 1:
        covers_all = len(mask) > 1 and mask.max(axis=0).min() > 0  # so its first plane is the background
        planes = mask if covers_all else np.concatenate([np.full((1, *mask.shape[1:]), 0.5), mask])
        return planes.argmax(axis=0)
    mask = mask[0] if has_planes else mask
    if np.abs(mask).max() <= 1 and len(np.unique(mask)) <= MOST_CLASSES and field.is_float:
        return np.ceil(255 * mask).astype(int)  # as after ToTensor
    return np.round(mask).astype(int)


def _picture(pixels: np.ndarray, low: float, high: float, mask: np.ndarray | None) -> Image.Image:
    while pixels.ndim > 3:  # the slice with the most of the mask, or else the middle one
        has_slices = mask is not None and mask.ndim == pixels.ndim - 1 and len(mask) == len(pixels)
        position = len(pixels) // 2
        if mask is not None and has_slices:
            position = int(np.count_nonzero(mask.reshape(len(mask), -1), axis=1).argmax()) if mask.any() else position
            mask = mask[position]
        pixels = pixels[position]
    channels = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., [0, 0, 0]]
    with np.errstate(all="ignore"):
        levels = 255 * (channels.astype(float) - low) / ((high - low) or 1)
    levels[~np.isfinite(levels).all(axis=-1)] = NOT_FINITE
    height, width = levels.shape[:2]
    size = (max(round(SIDE * width / max(height, width)), 1), max(round(SIDE * height / max(height, width)), 1))
    picture = Image.fromarray(levels.clip(0, 255).astype(np.uint8)).resize(size, Image.Resampling.NEAREST)
    if mask is not None and mask.ndim == 2:
        overlay = _overlay(mask, size)
        picture.paste(overlay, mask=overlay)
    return picture


def _overlay(mask: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """Returns the mask in translucent colours, with a solid line along the inside of each region's edge."""
    classes = np.array(Image.fromarray(mask.astype(np.int32)).resize(size, Image.Resampling.NEAREST))
    is_edge = ndimage.maximum_filter(classes, size=3) != ndimage.minimum_filter(classes, size=3)
    opacity = np.where(is_edge, 255, 255 * MASK_OPACITY)
    opacity[classes == 0] = 0
    return Image.fromarray(np.dstack([COLOURS[(classes - 1) % len(COLOURS)], opacity]).astype(np.uint8))


def _label_of(position: int, images: Field, fields: list[Field]) -> str:
    first = images.snapshots[0]
    batch_size = len(first.shapes) if first.is_list else first.shapes[0][0]
    for labels in of_kind(fields, Kind.LABELS):
        rows = labels.rows_by_batch[0]
        if len(rows) == batch_size and rows[position].size == 1:
            return f"label {rows[position].item()}"
    return ""


def _data_url(picture: Image.Image) -> str:
    encoded = io.BytesIO()
    picture.save(encoded, "PNG")
    return "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()
