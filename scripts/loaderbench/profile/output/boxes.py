"""Finding each image's boxes in a batch, and guessing what their four numbers are."""

from dataclasses import dataclass

import numpy as np

from loaderbench.profile.analysis.batch_values import Field
from loaderbench.profile.analysis.field_kinds import Kind, of_kind

CORNERS = "left, top, right and bottom"
CENTRE_AND_SIZE = "centre and size"
CORNER_AND_SIZE = "left, top, width and height"
LARGEST_SHARE = 1.5  # if no number is larger, they are shares of the image's size
IMAGE_NUMBERS = "['batch_idx']"  # says which image each box is in, if a batch has one array of boxes
YOLO_COLUMNS = 6  # the image's number, the class, and the box


@dataclass(frozen=True)
class Boxes:
    field: str
    by_image: list[np.ndarray]
    layout: str
    are_shares: bool

    def corners(self, image: int, width: int, height: int) -> list[np.ndarray]:
        """Returns the left, top, right and bottom of an image's boxes, as shares of its size."""
        boxes = _real_boxes(self.by_image[image]) if image < len(self.by_image) else np.empty((0, 4))
        if not self.are_shares:
            boxes = boxes / [width, height, width, height]
        first = boxes[:, :2]
        second = boxes[:, 2:]
        if self.layout == CENTRE_AND_SIZE:
            boxes = np.hstack([first - second / 2, first + second / 2])
        elif self.layout == CORNER_AND_SIZE:
            boxes = np.hstack([first, first + second])
        return [box for box in boxes if (box[2:] >= box[:2]).all()]


def find_boxes(fields: list[Field], image_count: int) -> Boxes | None:
    for field in of_kind(fields, Kind.BOXES):
        by_image = field.rows_by_batch[0]
        numbers = next((other for other in fields if other.name.endswith(IMAGE_NUMBERS)), None)
        if numbers and len(field.row_shape) == 1:
            by_image = _by_image(np.array(numbers.rows_by_batch[0]).ravel(), np.array(by_image), image_count)
        everything = _real_boxes(field.values)
        are_shares = bool((everything <= LARGEST_SHARE).all())
        return Boxes(field.name, by_image, _layout(everything, are_shares, is_yolo=numbers is not None), are_shares)
    for field in fields:
        if field.row_shape == (YOLO_COLUMNS,) and field.rows_by_batch[0]:
            table = np.array(field.rows_by_batch[0])
            if (table[:, :2] == table[:, :2].round()).all() and (table[:, 2:] % 1).any():
                return Boxes(field.name, _by_image(table[:, 0], table[:, 2:], image_count), CENTRE_AND_SIZE, True)
    return None


def _by_image(numbers: np.ndarray, boxes: np.ndarray, image_count: int) -> list[np.ndarray]:
    if len(numbers) != len(boxes):
        return []
    return [boxes[numbers == image] for image in range(image_count)]


def _real_boxes(values: np.ndarray) -> np.ndarray:
    """Returns the boxes as rows of four, without those that are padding."""
    boxes = values.reshape(-1, 4).astype(float)
    return boxes[np.isfinite(boxes).all(axis=1) & (boxes > 0).any(axis=1)]


def _layout(boxes: np.ndarray, are_shares: bool, is_yolo: bool) -> str:
    if not is_yolo and (boxes[:, 2:] >= boxes[:, :2]).all():
        return CORNERS
    is_centred = (boxes[:, :2] - boxes[:, 2:] / 2 >= -0.01).all()
    return CENTRE_AND_SIZE if is_yolo or (are_shares and is_centred) else CORNER_AND_SIZE
