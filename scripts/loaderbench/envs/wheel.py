"""Building loaderkit's wheel, which an export or a profile's patch installs."""

import tempfile
import tomllib
from functools import cache
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from loaderbench.locations import KIT_PROJECT
from loaderkit.version import exact_version


@cache
def build_wheel() -> bytes:
    """Returns the wheel's bytes, which depend only on loaderkit's code. Its version includes the code's digest."""
    config = tomllib.loads((KIT_PROJECT / "pyproject.toml").read_text("utf-8"))
    config["project"]["dynamic"].remove("version")
    config["project"]["version"] = exact_version()
    with tempfile.TemporaryDirectory() as folder:
        [built] = WheelBuilder(str(KIT_PROJECT), config=config).build(directory=folder, versions=["standard"])
        return Path(built).read_bytes()
