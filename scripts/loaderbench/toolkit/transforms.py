"""The paper's transform and its parts. `request.transform` is the cell's own, whichever that is."""

from loaderkit.media.image.boxes import Region, move_boxes, random_crop_keeping
from loaderkit.media.image.presets.paper import Paper as Transform
from loaderkit.media.image.presets.paper import centre_square, cutout_side
from loaderkit.media.image.transform import Example

__all__ = ["Example", "Region", "Transform", "centre_square", "cutout_side", "move_boxes", "random_crop_keeping"]
