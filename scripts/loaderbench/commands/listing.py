"""Show the loaders, and what each supports."""

from argparse import ArgumentParser, Namespace

from tabulate import tabulate

from loaderbench.planning.entries import MODES, Loader, resolve_loader, shipped_loaders
from loaderbench.planning.environments import pins


def configure(parser: ArgumentParser) -> None:
    pass


def main(arguments: Namespace) -> int:
    loaders = [resolve_loader(name, {}) for name in shipped_loaders()]
    rows = [
        [loader.name, _version(loader), "no" if loader.format == "files" else "yes", loader.about.workers]
        + ["no" if mode in loader.about.unsupported else "yes" for mode in MODES]
        + ["yes" if loader.about.resume else "no"]
        for loader in loaders
    ]
    print(
        tabulate(rows, ["loader", "version", "converts", "workers", *MODES, "has a state"], disable_numparse=True),
        end="\n\n",
    )
    for loader in loaders:
        for reason in loader.about.unsupported.values():
            print(f"{loader.name}: {reason}.")
    return 0


def _version(loader: Loader) -> str:
    return pins(loader.env).get(loader.about.packages[0].partition("|")[0], "")
