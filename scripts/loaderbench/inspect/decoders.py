"""The decoders for a first look at audio or video, which are installed only for whoever has such files."""

import importlib.util
import subprocess
import sys
from contextlib import suppress

from loaderbench.envs.bootstrap import CACHE, install_once
from loaderbench.envs.environments import added_for
from loaderbench.study.identity import digest

MODULES = {"audio": "soundfile", "video": "av"}


def make_importable(medium: str) -> bool:
    """False if they can't be had, as with no network."""
    if medium not in MODULES or importlib.util.find_spec(MODULES[medium]):
        return True
    wanted = added_for(medium, "scan")["pip"]
    folder = CACHE / f"decoders-{digest(wanted, sys.version)}"
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--retries=1", "--target", str(folder), *wanted]
    with suppress(SystemExit):
        install_once(folder, "decoders for audio and video", lambda: subprocess.run(command, check=True))
        sys.path.append(str(folder))
        importlib.invalidate_caches()
        return True
    return False
