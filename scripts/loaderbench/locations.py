"""Where the pipeline's own files are: in a checkout, or inside the installed package. Every env imports this."""

import os
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
INSTALLED = (PACKAGE / "bundled").is_dir()
WORKFLOW = PACKAGE / "bundled" if INSTALLED else PACKAGE.parents[1]
ACTIVE_PROFILE = WORKFLOW / "profiles" / "active-env"
SNAKEFILE = WORKFLOW / "Snakefile"
STUDIES = WORKFLOW / "config" / "studies"
SCHEMA = WORKFLOW / "config" / "schema.yaml"
ENVS = WORKFLOW / "envs"
PAGE_TEMPLATE = PACKAGE / "report" / "page.html.j2"

KIT_PROJECT = WORKFLOW / "loaderkit"
KIT = KIT_PROJECT / "src" / "loaderkit"
ADAPTERS = KIT / "libraries"
LAYOUTS = KIT / "layouts"


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "loaderbench"


def modules_in(folder: Path) -> list[str]:
    """Returns the names of the shipped loaders or layouts."""
    return sorted(path.stem for path in folder.glob("[!_]*.py"))


def preset_transforms() -> dict[str, Path]:
    """Returns the file of each preset transform, by its name."""
    return {path.stem: path for path in sorted(KIT.glob("media/*/presets/[!_]*.py"))}


def is_shipped(file: Path) -> bool:
    """Whether the file is part of loaderbench or loaderkit, and not a user's."""
    return file.is_relative_to(PACKAGE) or file.is_relative_to(KIT)


@cache
def file_of(module: str) -> Path:
    """Returns where a module of loaderbench or loaderkit would be."""
    package = KIT if module.startswith("loaderkit.") else PACKAGE
    return package.parent / f"{module.replace('.', '/')}.py"
