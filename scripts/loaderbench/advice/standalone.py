"""The script that converts a user's data and builds one loader, with no import of loaderbench."""

import ast
import re

import jinja2

from loaderbench.advice.sampling import Whole
from loaderbench.listing import IMAGE_SUFFIXES
from loaderbench.planning.catalogue import IMAGENET
from loaderbench.planning.entries import resolve_loader
from loaderbench.planning.layout import PACKAGE


def script(
    whole: Whole, size: int, loader: str, recipe: str, workers: int, batch_size: int, device: str, resize: bool = True
) -> str:
    """`resize` may be off if every image is known to have the size already."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(PACKAGE / "advice" / "scripts"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["literal"] = ascii  # a user's text only ever appears as a Python literal
    library = resolve_loader(loader, {"loaders": {}})
    pins = re.findall(r"- (?:py(?=torch=))?([\w-]+)==?([\d.]+)", library.env.read_text())
    wanted = "|".join(["torch", "torchvision", *library.about["packages"]]).split("|")
    text = environment.get_template(f"{loader}.py.j2").render(
        IMAGENET,
        loader=loader,
        recipe=recipe,
        tuned=recipe == "tuned",
        converts=library.format != "files",
        packages=" ".join(f"{name}=={version}" for name, version in pins if name in wanted),
        data=str(whole.root),
        split=whole.split,
        detection=bool(whole.split),
        encoding=whole.encoding,
        suffixes=tuple(sorted({name[name.rfind(".") :].lower() for name in whole.files} & IMAGE_SUFFIXES)),
        device=device,
        size=size,
        resize=resize,
        cutout=min(8, size // 4),
        workers=workers,
        batch_size=batch_size,
        source=_source,
    )
    return re.sub(r"\n{4,}", "\n\n\n", text)


def _source(module: str, name: str) -> str:
    """A function or class of ours that needs nothing else of ours, so that the script runs the very same code."""
    text = (PACKAGE / module).read_text()
    node = next(node for node in ast.parse(text).body if getattr(node, "name", "") == name)
    return f"{ast.get_source_segment(text, node)}\n\n"
