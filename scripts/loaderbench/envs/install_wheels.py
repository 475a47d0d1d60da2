"""Puts PyPI's CUDA build of PyTorch into the env that runs this, and then the env's pip packages.

This text is each CUDA env's post-deploy script, so it has only the standard library, and any edit remakes those envs.
"""

from __future__ import annotations

import ast
import os
import runpy
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

UV = "uv==0.12.21"  # one version, as another may lay its cache out otherwise, and fetch torch again
CACHE = "cuda-wheels"  # beside the envs, as a hard link can't leave its file system
PIP = [sys.executable, "-I", "-m", "pip", "--disable-pip-version-check"]
FOR_UV = {  # pip's settings, and the variables that tell uv the same
    "index-url": ["UV_INDEX_URL"],
    "extra-index-url": ["UV_EXTRA_INDEX_URL"],
    "trusted-host": ["UV_INSECURE_HOST"],
    "cert": ["SSL_CERT_FILE"],
    "client-cert": ["SSL_CLIENT_CERT"],
    "proxy": ["HTTP_PROXY", "HTTPS_PROXY"],
}
CONDAS_TORCH = (
    "A conda package in this env needs conda's PyTorch, which can't be mixed with PyPI's CUDA build. "
    "List that package under `pip:` in the env file, or ask for conda's CUDA build there: pytorch=VERSION=cuda*"
)


def install(shared: list[str], own: list[str]) -> None:
    """Installs the requirements that all envs share, and then this env's own.

    uv links `shared` from its cache, where pip would copy 7 GB into each env. pip installs `own`, as it does for the
    CPU. It keeps no wheel, since one that was compiled here is tied to this env.
    """
    env = Path(sys.prefix)
    if any(env.glob("conda-meta/pytorch-[0-9]*.json")):
        sys.exit(CONDAS_TORCH)
    with tempfile.TemporaryDirectory() as scratch:
        uv = fetch_uv(Path(scratch))
        pip = pip_settings()
        linking = ["--python", sys.executable, "--cache-dir", str(env.parent / CACHE), "--link-mode=hardlink"]
        # Jobs may not write bytecode, and would compile torch at every start.
        _run([uv, "pip", "install", *linking, "--compile-bytecode", *uv_options(pip), *shared], uv_variables(pip))
        built = runpy.run_path(f"{sysconfig.get_path('platlib')}/torch/version.py")  # importing would load gigabytes
        if not built["cuda"]:
            sys.exit(f"pip's settings lead to torch {built['__version__']}, which has no CUDA; see `pip config list`")
        mark(env.parent, shared[0]).touch()
        requirements = Path(scratch, "requirements.txt")
        requirements.write_text("\n".join([*shared, *own]), "utf-8")
        _run([*PIP, "install", "--no-cache-dir", "--requirement", str(requirements)])


def mark(envs: Path, torch: str) -> Path:
    """Returns the file that exists once the cache has the wheels for this requirement of torch."""
    return envs / CACHE / f"{torch.rstrip('.*')}.fetched"


def fetch_uv(folder: Path) -> str:
    """Installs uv into the folder, and returns its program."""
    _run([*PIP, "install", "--quiet", "--no-cache-dir", "--no-user", "--target", str(folder), UV])
    return str(folder / "bin" / "uv")


def pip_settings() -> dict[str, str]:
    """Returns the settings that `pip install` would use, from its files and its variables."""
    listing = subprocess.run([*PIP, "config", "list"], capture_output=True, text=True, check=True).stdout
    settings = {}
    for section in ("global.", "install.", ":env:."):  # a later one wins
        for line in listing.splitlines():
            key, _, value = line.partition("=")
            if key.startswith(section):
                settings[key[len(section) :]] = ast.literal_eval(value)
    return settings


def uv_variables(pip: dict[str, str]) -> dict[str, str]:
    """Returns the environment variables that give uv these settings of pip, none of which it reads itself.

    They are not put on the command line, as a mirror's URL may hold a password.
    The user's settings for uv are left out: they are for other projects, and may ask for CPU builds or for no cache.
    """
    variables = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    variables |= {"UV_NO_CONFIG": "1", "UV_SYSTEM_CERTS": "1", "UV_HTTP_TIMEOUT": "600"}
    pip = {"cert": os.environ.get("REQUESTS_CA_BUNDLE", "")} | pip
    for setting, names in FOR_UV.items():
        value = " ".join(pip.get(setting, "").split())
        if value:
            variables |= dict.fromkeys(names, os.path.expanduser(value))  # noqa: PTH111  (Path would spoil a URL)
    links = map(os.path.expanduser, pip.get("find-links", "").split())
    usable_links = [link for link in links if "://" in link or Path(link).exists()]  # uv would stop at a missing folder
    if usable_links:
        variables["UV_FIND_LINKS"] = ",".join(usable_links)
    return variables


def uv_options(pip: dict[str, str]) -> list[str]:
    """Returns the options that have uv search as pip does.

    pip takes the best version of all its indexes, and uv would stop at the first index that has the name.
    """
    no_index = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return ["--no-index" if no_index else "--index-strategy=unsafe-best-match"]


def _run(command: list[str], variables: dict[str, str] | None = None) -> None:
    status = subprocess.run(command, env=variables, check=False).returncode
    if status:
        sys.exit(status)  # the command has said why
