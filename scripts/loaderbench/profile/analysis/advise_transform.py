"""Naming a script's transform for `advise`: as a preset, by the user's own file, or by a file written for it."""

import ast
import re
import sys
from itertools import count
from pathlib import Path

from loaderbench.host.disk import write_atomically
from loaderbench.profile.agent.advice.image_work_types import (
    RGB_ARRAY,
    RGB_IMAGE,
    RGB_INPUTS,
    RGB_TENSOR,
    TransformSeen,
)
from loaderbench.profile.analysis.advise_data import Named, NotNamed, as_argument
from loaderbench.study.datasets import USUAL

GIVE_YOUR_OWN = (
    "Put all the work on one image into a function from a Pillow image to a tensor, in a file that trains nothing when "
    "it is imported, and give `advise` that as `--transform FILE.py:NAME`"
)

# The presets' steps as the agent writes them, with SIZE for the side of their output.
CROP_AND_FLIP = ["RandomResizedCrop(size=(SIZE, SIZE))", "RandomHorizontalFlip()"]
NORMALISE = ["ToTensor()", f"Normalize(mean={USUAL['mean']}, std={USUAL['std']})"]
JITTER = "ColorJitter(brightness=(0.6, 1.4), contrast=(0.6, 1.4), saturation=(0.6, 1.4), hue=(-0.1, 0.1))"
PRESETS = {
    "imagenet": [*CROP_AND_FLIP, *NORMALISE],
    "jitter": [*CROP_AND_FLIP, JITTER, *NORMALISE],
    "randaugment": [*CROP_AND_FLIP, "RandAugment()", *NORMALISE, "RandomErasing()"],
}

INSTALLED = {"torch", "torchvision", "numpy", "PIL"}  # in every env of `advise`
READS_THE_COMMAND_LINE = {"argparse", "sys"}  # a module that imports these may build another transform for `advise`
MAKES_A_TENSOR = re.compile(r"ToTensor|ToImage|ToNumpy")
SETS_THE_SIZE = re.compile(r"Resize|Crop|Pad|MaxSize")
# `advise` decodes to a Pillow image. These steps turn that into the other kinds of input.
FIRST_STEP_FOR = {RGB_ARRAY: "numpy.array", RGB_TENSOR: "torchvision.transforms.PILToTensor()"}

HEADER = '"""The transform of the loader at {line}, as `loaderbench profile` found it."""\n'
WITH_ATTRIBUTES = '''

def with_attributes(step, **attributes):
    """Returns the step, after setting what its constructor's arguments don't set."""
    for name, value in attributes.items():
        setattr(step, name, value)
    return step

'''


def name_transform(seen: TransformSeen, given: str, line: str, folder: Path) -> Named:
    """Returns the flags for a transform that is `given` this kind of input. It may write a file into the folder."""
    if given not in RGB_INPUTS:
        raise NotNamed(f"its transform is called with {given}, and not with one RGB image. {GIVE_YOUR_OWN}")
    if seen.source is None:
        return _name_users_variable(seen, given)
    preset = _as_preset(seen.source)
    if preset and given == RGB_IMAGE:
        return Named(preset)

    file = _write_new(folder, _file_text(seen, seen.source, given, line))
    named = Named(["--transform", f"{as_argument(file)}:transform"])
    for package, version in seen.versions.items():
        is_released = re.fullmatch(r"[\d.]+", version)
        named.words += ["--with", f"{package}=={version}" if is_released else package]
        if not is_released:
            named.differences.append(f"it installs a release of {package}, and the script has {version}")
    if given != RGB_IMAGE:
        named.differences.append("its plain DataLoader decodes with Pillow, which the script may not")
    if not SETS_THE_SIZE.search(seen.source):
        named.differences.append("no step of its transform sets a size, so it works at the files' own size")
    return named


def _as_preset(source: str) -> list[str] | None:
    """Returns the flags of the preset that has these very steps, at whatever size, or None."""
    size = re.search(r"size=[(\[](\d+)", source)
    if not size:
        return None
    for name, steps in PRESETS.items():
        listed = ", ".join(f"torchvision.transforms.{step}" for step in steps).replace("SIZE", size[1])
        if _without_layout(source) == _without_layout(f"torchvision.transforms.Compose(transforms=[{listed}])"):
            return ["--transform", name, "--size", size[1]]
    return None


def _without_layout(source: str) -> str:
    """Returns the expression on one line, and with no difference between a list and a tuple."""
    return ast.unparse(ast.parse(source)).replace("[", "(").replace("]", ")")


def _name_users_variable(seen: TransformSeen, given: str) -> Named:
    """Names a transform that can't be written out by its variable, if `advise` can import that as the script did."""
    reason = f"its transform has {seen.obstacle}, which can't be rebuilt outside the script"
    if not seen.variable or given != RGB_IMAGE:
        raise NotNamed(f"{reason}. {GIVE_YOUR_OWN}")
    file, _, name = seen.variable.rpartition(":")
    variable = f"{as_argument(file)}:{name}"
    if not _stands_alone(Path(file), name):
        raise NotNamed(
            f"{reason}. If importing its file gives the same transform, give `advise` `--transform {variable}`, "
            "and `--with` for each package that it needs"
        )
    return Named(["--transform", variable])


def _stands_alone(file: Path, name: str) -> bool:
    """Returns whether the file assigns the name at its top level, and imports only what every env has."""
    try:
        module = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return False
    imported = []
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imported.append("." * node.level + (node.module or ""))
    packages = {dotted.partition(".")[0] for dotted in imported}
    harmless = (INSTALLED | sys.stdlib_module_names) - READS_THE_COMMAND_LINE
    assigned = [ast.unparse(node.targets[0]) for node in module.body if isinstance(node, ast.Assign)]
    return packages <= harmless and name in assigned


def _file_text(seen: TransformSeen, source: str, given: str, line: str) -> str:
    """Returns a module whose `transform` takes a Pillow image, and does what the script's transform does."""
    modules = set(seen.modules)
    steps = ["transform"]
    if source.removeprefix("with_attributes(").lstrip().startswith("albumentations."):
        if seen.versions["albumentations"].startswith(("0.", "1.")):
            raise NotNamed("`advise` needs Albumentations 2.0 or later, which seeds each worker")
    else:
        if given != RGB_IMAGE:
            steps.insert(0, FIRST_STEP_FOR[given])
        if "ToNumpy" in source:  # an older timm's last step, if its prefetcher makes the tensors
            steps.append("torch.from_numpy")
        if given != RGB_TENSOR and not MAKES_A_TENSOR.search(source):
            raise NotNamed(f"the tensor is made outside its transform. {GIVE_YOUR_OWN}")

    body = f"transform = {source}\n"
    if len(steps) > 1:
        modules |= {"torchvision.transforms", *(step.partition(".")[0] for step in steps if "." in step)}
        body += "# `advise` gives a transform a Pillow image, and expects a tensor.\n"
        body += f"transform = torchvision.transforms.Compose([{', '.join(steps)}])\n"
    header = HEADER.format(line=re.sub(r"[^\w./: -]", "_", line))
    imports = "".join(f"import {module}\n" for module in sorted(modules))
    helper = WITH_ATTRIBUTES if "with_attributes(" in source else ""
    return f"{header}\n{imports}{helper}\n{body}"


def _write_new(folder: Path, text: str) -> Path:
    """Writes the text to a file in the folder, and returns that file.

    No file with another text is replaced: the user may have edited it, or an earlier command may name it.
    """
    for number in count(1):
        file = folder / ("script_transform.py" if number == 1 else f"script_transform_{number}.py")
        if not file.exists():
            write_atomically(file, text)
            break
        if file.read_bytes() == text.encode():
            break
    return file
