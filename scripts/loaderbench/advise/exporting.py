"""Exporting the advised loader: a short script, the wheel of the loaderkit that was timed, and requirements.

`export_settings` has the input, `export_script` and `export_requirements` make the texts, `wheel` builds the wheel, and
`export_folder` writes the files.
"""

import json
import keyword
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from loaderbench.advise import export_folder
from loaderbench.advise.export_folder import FOLDER, SCRIPT, SHRUNK_SCRIPT, Files, Written
from loaderbench.advise.export_requirements import requirements_of
from loaderbench.advise.export_script import BATCHES, script_text
from loaderbench.advise.export_settings import Export as Export
from loaderbench.envs.wheel import build_wheel
from loaderbench.locations import KIT, is_shipped
from loaderbench.study.identity import with_imports
from loaderkit.version import exact_version, wheel_name

IMPORT = re.compile(r"(?m)^ *(?:from|import) (\w+)")


@dataclass(frozen=True)
class LinesToPaste:
    shell: list[str]  # that install what the export needs
    python: list[str]  # that train with it


def export(lossless: Export, folder: Path, shrunk: Export | None = None) -> Written:
    """Writes the export into `folder`, or below it if the user has changed the last one.

    `lossless` is the pick on the original files, and `shrunk` the pick on a shrunk copy. Both have the same source and
    transform. Each gets its own script and requirements, and they share the other files.
    """
    files: Files = {}
    users_module = None
    if lossless.transform.attribute:
        users_file = Path(lossless.transform.file)
        users_module = _importable_name(users_file.stem)
        files[f"{users_module}.py"] = users_file.read_bytes()
        files |= _modules_beside(users_file)

    texts = {f"{FOLDER}/classes.json": json.dumps(lossless.source.classes, indent=2) + "\n"}
    for choice in (lossless, shrunk) if shrunk else (lossless,):
        requirements = requirements_of(choice)
        texts |= requirements.files
        texts[choice.script] = script_text(choice, users_module, " && ".join(requirements.commands))
    files |= {name: text.encode() for name, text in texts.items()}
    files[f"{FOLDER}/{wheel_name(exact_version())}"] = build_wheel()
    return export_folder.write(files, folder)


def lines_to_paste(export: Export, folder: Path) -> LinesToPaste:
    """Returns the commands and the code with which a user trains on an export that was written into `folder`."""
    shell = [f"cd {shlex.quote(str(folder))}", *requirements_of(export).commands]
    python = [
        f"from {Path(export.script).stem} import make_loader",
        "",
        'if __name__ == "__main__":',
        "    train_loader = make_loader()",
        "    val_loader = make_loader(train=False)",
        "    for epoch in range(epochs):",
        f"        for {BATCHES[export.source.medium].names} in train_loader(epoch):",
        "            ...",
    ]
    return LinesToPaste(shell, python)


def _importable_name(name: str) -> str:
    """Returns a name for the copy of the user's file that can be imported, and hides no module that is needed."""
    taken = {*sys.stdlib_module_names, FOLDER, Path(SCRIPT).stem, Path(SHRUNK_SCRIPT).stem}
    for file in KIT.rglob("*.py"):
        taken.update(IMPORT.findall(file.read_text("utf-8")))
    if name.isidentifier() and not keyword.iskeyword(name) and name not in taken:
        return name
    return "my_" + re.sub(r"\W", "_", name, flags=re.ASCII)


def _modules_beside(file: Path) -> Files:
    """Returns the user's modules that the file imports from its own folder, directly or not."""
    modules = {}
    for path in sorted(with_imports(file) - {file}):
        if path.is_relative_to(file.parent) and not is_shipped(path):
            modules[str(path.relative_to(file.parent))] = path.read_bytes()
    return modules
