"""Names that have moved."""

from loaderkit.media.checked import Checked as Checked
from loaderkit.media.image.targets import scaled_target as scaled_target
