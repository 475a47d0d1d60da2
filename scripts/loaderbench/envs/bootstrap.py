"""Installs tools on first use. It needs only the standard library, as `./run` imports it before any install."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "loaderbench"
OWN_CONDA = CACHE / "conda"
COMPLETE = ".complete"  # the file that marks a finished install
OUTER_VARIABLE = "LOADERBENCH_OUTER"  # holds the user's values of the variables that `./run` or the command changed

INSTALL_CONDA = """
import asyncio, subprocess, sys, rattler
async def install():
    specs = ["conda=26.7", "python=3.12"]
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, sys.argv[1], show_progress=False)
asyncio.run(install())
# Snakemake asks conda at every start, which takes twice as long wherever Python keeps no bytecode of its own.
subprocess.run([sys.argv[1] + "/bin/python", "-m", "compileall", "-qq", "-j0", sys.argv[1] + "/lib"])
"""


def install_once(prefix: Path, description: str, install: Callable[[], object]) -> None:
    """Install into `prefix` unless an earlier call finished. One that was cut short is redone."""
    done = prefix / COMPLETE
    if done.exists():
        return
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            print(f"Installing {description} into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                install()
            except subprocess.CalledProcessError:
                sys.exit(f"Could not install {description}; see the messages above.")
            done.touch()


def path_with_conda(python: Path) -> str:
    """Return a PATH with this Python's commands and conda. That Python installs conda if there is none."""
    path = [str(python.parent), os.environ["PATH"]]
    if not shutil.which("conda"):
        command = [str(python), "-c", INSTALL_CONDA, str(OWN_CONDA)]
        install_once(OWN_CONDA, "conda", lambda: subprocess.run(command, check=True))
        path.insert(1, str(OWN_CONDA / "condabin"))
    return os.pathsep.join(path)


def remember_environment(*names: str) -> None:
    """Save the values of these variables before they are changed. A value that was saved earlier stays."""
    current = {name: os.environ.get(name) for name in names}
    os.environ[OUTER_VARIABLE] = json.dumps(current | _remembered())


def outer_environment() -> dict[str, str]:
    """Return the user's own environment, in which `python` is not that of loaderbench's tools."""
    variables = {**os.environ, **_remembered()}
    variables.pop(OUTER_VARIABLE, None)
    return {name: value for name, value in variables.items() if value is not None}


def _remembered() -> dict[str, str | None]:
    return json.loads(os.environ.get(OUTER_VARIABLE, "{}"))
