"""The decoders for a first look at audio or video, which are installed only when such files are met."""

import importlib.util
import subprocess
import sys

from loaderbench.envs.bootstrap import CACHE, install_once
from loaderbench.envs.environments import added_for
from loaderbench.study.identity import digest
from loaderkit.media.traits import TRAITS


def make_importable(medium: str) -> bool:
    """Installs the medium's decoder if it is missing. Returns False if it can't be had, as with no network."""
    module = TRAITS[medium].decoder
    if not module or importlib.util.find_spec(module):
        return True
    packages = added_for(medium, "scan")["pip"]
    folder = CACHE / f"decoders-{digest(packages, sys.version)}"
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--retries=1", "--target", str(folder), *packages]
    try:
        install_once(folder, "decoders for audio and video", lambda: subprocess.run(command, check=True))
    except SystemExit:  # which is how an installation fails
        return False
    sys.path.append(str(folder))
    importlib.invalidate_caches()
    return True
