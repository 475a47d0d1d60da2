"""The paper's transform and its parts. `request.transform` is the cell's own, whichever that is."""

from loaderkit.feeding.batching import Example
from loaderkit.media.image.boxes import Region, move_boxes, random_crop_keeping
from loaderkit.media.image.presets.paper import Paper as Transform
from loaderkit.media.image.presets.paper import centre_square, cutout_side

__all__ = ["Example", "Region", "Transform", "centre_square", "cutout_side", "move_boxes", "random_crop_keeping"]
