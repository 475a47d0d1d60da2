"""The paper's transform and its parts. `request.transform` is the cell's own, whichever that is."""

from loaderbench.portable.boxes import Region, move_boxes, random_crop_keeping
from loaderbench.portable.transform import Example
from loaderbench.transforms.paper import Paper as Transform
from loaderbench.transforms.paper import centre_square, cutout_side

__all__ = ["Example", "Region", "Transform", "centre_square", "cutout_side", "move_boxes", "random_crop_keeping"]
