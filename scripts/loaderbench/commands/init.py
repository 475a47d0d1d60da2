"""Write a commented study to start from."""

import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path

from loaderbench.errors import UserError
from loaderbench.planning.layout import WORKFLOW


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", default="study.yaml", type=Path, help="default: study.yaml")
    parser.add_argument("--slurm", action="store_true", help="also write profiles/slurm, for a cluster")


def main(arguments: Namespace) -> int:
    file = arguments.file if arguments.file.suffix in (".yaml", ".yml") else Path(f"{arguments.file}.yaml")
    copies = {file: WORKFLOW / "config" / "example.yaml"}
    if arguments.slurm:
        copies |= {Path("profiles/slurm", path.name): path for path in (WORKFLOW / "profiles" / "slurm").glob("*.yaml")}
    for taken in (path for path in copies if path.exists()):
        raise UserError(f"{taken} exists already, and is left as it is")
    for target, source in copies.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    print(f"Wrote {', '.join(map(str, copies))}. Edit, then: loaderbench run {file}")
    return 0
