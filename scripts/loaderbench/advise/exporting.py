"""Copying out the code that was measured. Only its imports change, and the settings at the top of load_data.py."""

import json
import keyword
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from loaderbench.advise import export_folder
from loaderbench.advise.export_folder import FOLDER, SCRIPT, SHRUNK_SCRIPT, Written
from loaderbench.advise.wheel import build_wheel
from loaderbench.envs.environments import pins, standalone_text
from loaderbench.locations import ENVS, KIT, PACKAGE, is_shipped
from loaderbench.schema.jobs import AS_IS
from loaderbench.schema.parts import TransformRef
from loaderbench.study.datasets import reader_of
from loaderbench.study.entries import Loader
from loaderbench.study.identity import with_imports
from loaderkit.dataset.manifest import Source
from loaderkit.media.image.images import PLUGINS

HEADING = '''"""Batches from {loader}, with its {recipe} recipe, as loaderbench measured them.
{shrunk}
    if __name__ == "__main__":
        loader = make_loader()
        for epoch in range(epochs):
            loader.set_epoch(epoch)
            for {batch} in loader:  # on loader.device; split over ranks under torchrun
                ...

Under torchrun, call init_process_group() before you use the loader. {layout}
Keep {beside} beside this file. To install what it needs:

    {install}
"""'''
CHANNELS_LAST = "may be channels-last in memory, so flatten\nwith reshape(), not view()."
BATCHES = {  # by medium: what one is unpacked to, and what to know of that
    "image": ("images, labels", f"Images {CHANNELS_LAST}"),
    "text": ("tokens, labels", "Tokens and labels are N×window, and\nthe labels are shifted already."),
    "audio": (
        "waveforms, lengths, labels",
        "Waveforms are N×T at 16 kHz, padded\nwith zeros. Labels are classes, or a list of transcripts.",
    ),
    "video": ("clips, labels", f"Clips are N×3×T×H×W, and\n{CHANNELS_LAST.replace(chr(10), ' ')}"),
}
TOKENISED = """
It trains on a copy of your text that is tokenised beforehand. The first call makes that copy.
"""
SHRUNK = """
It trains on a copy of your {noun}s that is shrunk to {shrink}, which changes their pixels. The first call makes that
copy. Validation reads the originals.
"""


@dataclass(frozen=True)
class Export:
    source: Source  # with its classes
    loader: Loader
    recipe: str
    workers: int
    batch_size: int
    device: str
    transform: TransformRef
    packages: list[str]
    shrink: str = "none"
    storage: str = AS_IS
    formats: Sequence[str] = ()  # of the images

    @property
    def script(self) -> str:
        return SCRIPT if self.shrink == "none" else SHRUNK_SCRIPT


def export(what: Export, folder: Path, shrunk: Export | None = None) -> Written:
    """`shrunk` has the same source and transform. It gets a script of its own, and shares the rest."""
    choices = [what, *filter(None, [shrunk])]
    transform, preset = what.transform, not what.transform.attribute
    wheel_name, wheel = build_wheel()
    files = {f"{FOLDER}/classes.json": json.dumps(what.source.classes, indent=2) + "\n"}
    imported = {
        name
        for path in KIT.rglob("*.py")
        for name in re.findall(r"(?m)^ *(?:from|import) (\w+)", path.read_text("utf-8"))
    }
    copies = {} if preset else _users_files(Path(transform.file), imported)
    for each in choices:
        lists = _install_lists(each, "-shrunk" * (each.loader.name != what.loader.name))
        files |= lists | {each.script: _script(each, list(copies), *lists)}
    encoded = {name: text.encode("utf-8", "backslashreplace") for name, text in files.items()}
    return export_folder.write(copies | encoded | {f"{FOLDER}/{wheel_name}": wheel}, folder)


def _users_files(file: Path, imported: set[str]) -> dict[str, bytes]:
    """The transform's file first, under a name that can be imported, then the modules beside it that it imports."""
    name, taken = file.stem, {*imported, *sys.stdlib_module_names, FOLDER, SCRIPT[:-3], SHRUNK_SCRIPT[:-3]}
    if not name.isidentifier() or keyword.iskeyword(name) or name in taken:
        name = "my_" + re.sub(r"\W", "_", name, flags=re.ASCII)
    beside = sorted(path for path in with_imports(file) - {file} if path.is_relative_to(file.parent))
    beside = [path for path in beside if not is_shipped(path)]
    return {f"{name}.py": file.read_bytes()} | {
        str(path.relative_to(file.parent)): path.read_bytes() for path in beside
    }


def _install_lists(what: Export, suffix: str) -> dict[str, str]:
    """For conda, and then for pip."""
    for_data = [*reader_of(what.source.kind).ABOUT.get("packages", [])]
    for_data += [package for name, (_, package) in PLUGINS.items() if name in what.formats]
    data_pins, own_pins = pins(ENVS / "data.yaml"), pins(what.loader.env)
    added = [f"{name}=={data_pins[name]}" for name in for_data if name not in own_pins] + what.packages
    env = standalone_text(what.loader.env, what.device, added)
    lists = {f"{FOLDER}/environment{suffix}.yaml": env}
    if "compiler" not in env:  # pip alone can't build such a library
        about, uses_s3 = what.loader.about, what.source.remote or what.storage.startswith("s3://")
        wanted = ["torch", "torchvision", "numpy", "pillow", "scipy", "torchdata", *about.packages, *for_data]
        wanted = "|".join(wanted + ["botocore", "aiobotocore", "boto3", *about.s3_packages] * uses_s3).split("|")
        needed = [f"{name}=={version}" for name, version in own_pins.items() if name in wanted]
        lists[f"{FOLDER}/requirements{suffix}.txt"] = "\n".join([*needed, *added]) + "\n"
    return lists


def _script(what: Export, users_files: list[str], for_conda: str, for_pip: str = "") -> str:
    source, transform, library = what.source, what.transform, what.loader.adapter.stem
    code = (PACKAGE / "advise" / SCRIPT).read_text("utf-8")
    code = code.replace("import folder as", f"import {source.kind} as").replace(
        "import pytorch as", f"import {library} as"
    )
    if users_files:
        own = f"from {users_files[0].removesuffix('.py')} import {transform.attribute} as own_transform"
        code = code.replace("from loaderkit.media.image.presets import imagenet as preset", own)
        code = code.replace("preset.build(dataset)", "own_transform")
    else:
        code = code.replace("image.presets import imagenet as", f"{source.medium}.presets import {transform.name} as")
    with_ffmpeg = " with FFmpeg's libraries" * ("torchcodec" in what.loader.about.packages)
    install = [f"conda env create --name {library} --file {for_conda}"]
    install += [f"pip install -r {for_pip}  # or this, in Python 3.11{with_ffmpeg}"] * bool(for_pip)
    beside = " and ".join(dict.fromkeys([f"{FOLDER}/", *(ascii(name.partition("/")[0])[1:-1] for name in users_files)]))
    shrunk = {"none": "", "tokens": TOKENISED}.get(
        what.shrink, SHRUNK.format(shrink=what.shrink, noun=source.traits.noun)
    )
    batch, layout = BATCHES[source.medium]
    heading = HEADING.format(
        loader=library,
        recipe=what.recipe,
        shrunk=shrunk,
        beside=beside,
        batch=batch,
        layout=layout,
        install="\n    ".join(install),
    )
    settings = {  # by the first name on their line; a user's text only ever appears as a literal
        "DATA": _literal(source.path) if source.remote else f"Path({_literal(source.path)})",
        "READING": _literal(source.own),
        "LEVELS": _literal(source.levels),
        "STORAGE": _literal(what.storage),
        "KIND": _literal(source.kind, source.task, source.split, source.encoding),
        "SIZE": _literal(source.size, source.mean, source.std),
        "BATCH_SIZE": _literal(what.batch_size, what.workers, what.recipe != "default"),
        "SHRINK": _literal(what.shrink),
        "OPTIONS": _literal(what.loader.options_for(what.recipe)),
        "VARIABLES": _literal(what.loader.about.variables_for(what.workers)),
    }
    lines = code.splitlines()
    for place, line in enumerate(lines):
        if (found := re.fullmatch(r"((\w+)[^=]*= ).*?(  #.*)?", line)) and found[2] in settings:
            lines[place] = found[1] + settings[found[2]] + (found[3] or "")
    return "\n".join([heading, *lines[1:]]) + "\n"


def _literal(*values: object) -> str:
    texts = (ascii(value) for value in values)
    return ", ".join(text if '"' in text or "\\" in text else text.replace("'", '"') for text in texts)
