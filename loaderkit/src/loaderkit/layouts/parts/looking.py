"""The earlier home of two names."""

from loaderkit.layouts.common.recognition import Likely as Likely
from loaderkit.layouts.common.recognition import Reading as Reading
