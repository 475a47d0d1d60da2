"""Show the loaders, and what each supports."""

from argparse import ArgumentParser, Namespace

from tabulate import tabulate

from loaderbench.envs.environments import pins
from loaderbench.study.entries import MODES, Loader, all_loaders, resolve_loader
from loaderkit.media.traits import TRAITS


def configure(parser: ArgumentParser) -> None:
    pass


def main(arguments: Namespace) -> int:
    loaders = [resolve_loader(name, {}) for name in all_loaders()]
    rows = [
        [loader.name, _version(loader), "no" if loader.format == "files" else "yes", loader.about.workers]
        + [_supports(loader, mode) for mode in MODES]
        + ["yes" if loader.about.resume else "no"]
        + [", ".join(medium for medium in TRAITS if not loader.about.refusal_of(medium))]
        for loader in loaders
    ]
    print(
        tabulate(
            rows, ["loader", "version", "converts", "workers", *MODES, "has a state", "reads"], disable_numparse=True
        ),
        end="\n\n",
    )
    for loader in loaders:
        for reason in (loader.about.unsupported[mode] for mode in loader.about.unsupported if mode in MODES):
            print(f"{loader.name}: {reason}.")
        for medium, own in loader.about.media.items():
            for reason in own.get("unsupported", {}).values():
                print(f"{loader.name}, for {medium}: {reason}.")
    return 0


def _supports(loader: Loader, mode: str) -> str:
    of_images = mode in ("detection", "png") or (mode == "raw" and "video" not in loader.about.media)
    return "no" if mode in loader.about.unsupported or (of_images and loader.about.refusal_of("image")) else "yes"


def _version(loader: Loader) -> str:
    first = next(medium for medium in TRAITS if not loader.about.refusal_of(medium))
    return pins(loader.for_medium(first).env).get(loader.about.packages[0].partition("|")[0], "")
