"""Puts PyPI's CUDA build of PyTorch into the env that runs this, and then the env's pip packages.

This text is each CUDA env's post-deploy script, so it has only the standard library, and any edit makes them anew.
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
    """uv links `shared` from its cache, where pip would copy 7 GB into each env.

    pip installs `own`, as it does for the CPU. It keeps no wheel, since FFCV's is tied to the env that built it.
    """
    env = Path(sys.prefix)
    if any(env.glob("conda-meta/pytorch-[0-9]*.json")):
        sys.exit(CONDAS_TORCH)
    with tempfile.TemporaryDirectory() as scratch:
        uv, pip = fetch_uv(Path(scratch)), pip_settings()
        linked = ["--python", sys.executable, "--cache-dir", str(env.parent / CACHE), "--link-mode=hardlink"]
        # Jobs may not write bytecode, and would compile torch at every start.
        _run([uv, "pip", "install", *linked, "--compile-bytecode", *uv_options(pip), *shared], uv_variables(pip))
        built = runpy.run_path(f"{sysconfig.get_path('platlib')}/torch/version.py")  # without loading gigabytes
        if not built["cuda"]:
            sys.exit(f"pip's settings lead to torch {built['__version__']}, which has no CUDA; see `pip config list`")
        mark(env.parent, shared[0]).touch()
        (listed := Path(scratch, "requirements.txt")).write_text("\n".join([*shared, *own]), "utf-8")
        _run([*PIP, "install", "--no-cache-dir", "--requirement", str(listed)])


def mark(envs: Path, torch: str) -> Path:
    """It exists once the cache has the wheels for this requirement."""
    return envs / CACHE / f"{torch.rstrip('.*')}.fetched"


def fetch_uv(folder: Path) -> str:
    _run([*PIP, "install", "--quiet", "--no-cache-dir", "--no-user", "--target", str(folder), UV])
    return str(folder / "bin" / "uv")


def pip_settings() -> dict[str, str]:
    listed = subprocess.run([*PIP, "config", "list"], capture_output=True, text=True, check=True).stdout
    found = [line.partition("=") for line in listed.splitlines()]
    return {
        key[len(section) :]: ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")  # the later wins
        for key, _, value in found
        if key.startswith(section)
    }


def uv_variables(pip: dict[str, str]) -> dict[str, str]:
    """uv reads none of pip's settings. They go in variables, as a mirror's URL may hold a password.

    The user's settings for uv are left out: they are for other projects, and may ask for CPU builds or for no cache.
    """
    variables = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    variables |= {"UV_NO_CONFIG": "1", "UV_SYSTEM_CERTS": "1", "UV_HTTP_TIMEOUT": "600"}
    pip = {"cert": os.environ.get("REQUESTS_CA_BUNDLE", "")} | pip
    for setting, names in FOR_UV.items():
        if value := " ".join(pip.get(setting, "").split()):
            variables |= dict.fromkeys(names, os.path.expanduser(value))  # noqa: PTH111  (Path would spoil a URL)
    links = map(os.path.expanduser, pip.get("find-links", "").split())
    if found := [each for each in links if "://" in each or Path(each).exists()]:  # uv would stop at a missing folder
        variables["UV_FIND_LINKS"] = ",".join(found)
    return variables


def uv_options(pip: dict[str, str]) -> list[str]:
    """pip takes the best version of all its indexes, and uv would stop at the first that has the name."""
    no_index = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
    return ["--no-index" if no_index else "--index-strategy=unsafe-best-match"]


def _run(command: list[str], variables: dict[str, str] | None = None) -> None:
    if status := subprocess.run(command, env=variables, check=False).returncode:
        sys.exit(status)  # it has said why
