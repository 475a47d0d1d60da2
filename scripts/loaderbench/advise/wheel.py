"""Building loaderkit's wheel, which an export installs."""

import tempfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from loaderbench.locations import KIT_PROJECT


def build_wheel() -> tuple[str, bytes]:
    """Returns the wheel's file name and its content, which is the same whenever the code is."""
    with tempfile.TemporaryDirectory() as folder:
        [built] = WheelBuilder(str(KIT_PROJECT)).build(directory=folder, versions=["standard"])
        return Path(built).name, Path(built).read_bytes()
