"""Show the loaders, and what each supports."""

from argparse import ArgumentParser, Namespace

from tabulate import tabulate

from loaderbench.envs.environments import pins
from loaderbench.schema.cell import ABOUT_OUR_LOADER, OUR_LOADER
from loaderbench.study.entries import MODES, Loader, all_loaders, resolve_loader
from loaderkit.media.traits import TRAITS
from loaderkit.version import __version__

IMAGE_MODES = ("detection", "png")


def configure(parser: ArgumentParser) -> None:
    pass


def main(arguments: Namespace) -> int:
    loaders = [resolve_loader(name, {}) for name in all_loaders()]
    print(tabulate([_row(loader) for loader in loaders], headers="keys", disable_numparse=True))
    print()
    print(ABOUT_OUR_LOADER)
    for loader in loaders:
        for mode, reason in loader.about.unsupported.items():
            if mode in MODES:
                print(f"{loader.name}: {reason}.")
        for medium, about_medium in loader.about.media.items():
            for reason in about_medium.get("unsupported", {}).values():
                print(f"{loader.name}, for {medium}: {reason}.")
    return 0


def _row(loader: Loader) -> dict[str, str]:
    return {
        "loader": loader.name,
        "version": _version(loader),
        "converts": _yes_or_no(loader.format != "files"),
        "workers": loader.about.workers,
        **{mode: _yes_or_no(_supports(loader, mode)) for mode in MODES},
        "has a state": _yes_or_no(bool(loader.about.resume)),
        "reads": ", ".join(_media(loader)),
    }


def _yes_or_no(answer: bool) -> str:
    return "yes" if answer else "no"


def _media(loader: Loader) -> list[str]:
    return [medium for medium in TRAITS if not loader.about.refusal_of(medium)]


def _supports(loader: Loader, mode: str) -> bool:
    """Whether the loader has the mode, and reads a medium that the mode applies to."""
    if mode in loader.about.unsupported:
        return False
    if mode in IMAGE_MODES:
        return "image" in _media(loader)
    if mode == "raw":
        return any("raw" in TRAITS[medium].shrinks for medium in _media(loader))
    return True


def _version(loader: Loader) -> str:
    """Returns the version of its first package that its env pins. Our own loader has loaderkit's version."""
    if loader.name == OUR_LOADER:
        return __version__
    env = loader.for_medium(_media(loader)[0]).env
    package = loader.about.packages[0].partition("|")[0]  # the first of its alternative names
    return pins(env).get(package, "")
