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
PAGE_FILES = [PACKAGE / "report" / name for name in ("page.html.j2", "page.css", "page.js")]

KIT_PROJECT = WORKFLOW / "loaderkit"
KIT = KIT_PROJECT / "src" / "loaderkit"
ADAPTERS = KIT / "libraries"
LAYOUTS = KIT / "layouts"


def user_cache() -> Path:
    """Returns the folder for what all of a user's working folders share, such as the conda envs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "loaderbench"


def shipped_layouts() -> list[str]:
    """Returns the names of the dataset layouts, which are the values of a dataset's `kind`."""
    return sorted(path.stem for path in LAYOUTS.glob("[!_]*.py"))


def shipped_adapters() -> dict[str, Path]:
    """Returns the file of each shipped loader, by its name. A loader is one module, or a folder of them."""
    files = [*ADAPTERS.glob("[!_]*.py"), *ADAPTERS.glob("*/__init__.py")]
    return {library_name(file): file for file in sorted(files) if library_name(file) != "parts"}


def library_name(adapter: Path) -> str:
    """Returns the name of an adapter's module."""
    return adapter.parent.name if adapter.name == "__init__.py" else adapter.stem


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
    path = package.parent / module.replace(".", "/")
    if (path / "__init__.py").exists():
        return path / "__init__.py"
    return path.with_suffix(".py")
