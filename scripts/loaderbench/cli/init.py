"""Write a commented study to start from."""

import json
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from loaderbench.cli import reading
from loaderbench.errors import UserError
from loaderbench.host.disk import write_atomically
from loaderbench.host.writable import require_writable_folder
from loaderbench.inspect.survey import Survey, survey
from loaderbench.inspect.wording import survey_text
from loaderbench.locations import WORKFLOW
from loaderbench.schema.serial import Json
from loaderbench.study.consumers import SMALL_MODELS
from loaderbench.study.entries import shipped_loaders

LARGE = 20_000  # images


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("study", metavar="file", nargs="?", default="study.yaml", type=Path, help="default: study.yaml")
    parser.add_argument("--slurm", action="store_true", help="also write profiles/slurm, for a cluster")
    parser.add_argument(
        "--from", dest="data", metavar="PATH", help=f"write the dataset's entry for {reading.PATH_HELP}"
    )
    reading.add_flags(parser)


def main(arguments: Namespace) -> int:
    file = arguments.study if arguments.study.suffix in (".yaml", ".yml") else Path(f"{arguments.study}.yaml")
    copies = {file: WORKFLOW / "config" / "example.yaml"}
    if arguments.slurm:
        copies |= {Path("profiles/slurm", path.name): path for path in (WORKFLOW / "profiles" / "slurm").glob("*.yaml")}
    for taken in (path for path in copies if path.exists()):
        raise UserError(f"{taken} exists already, and is left as it is")
    if (given := reading.given_keys(arguments)) and not arguments.data:
        raise UserError(f"--{min(given).replace('_', '-')} says how to read a path; give that with --from")
    for target in copies:
        require_writable_folder(target.parent)
    texts = {target: source.read_text("utf-8") for target, source in copies.items()}
    if arguments.data:
        reading.require_outside(file, arguments.data)
        print(survey_text(found := survey(arguments.data, given)))
        texts[file] = _with_dataset(texts[file], found, file.absolute().parent)
    for target, text in texts.items():
        write_atomically(target, text)
    print(f"Wrote {', '.join(map(str, copies))}. Edit, then: loaderbench run {file}")
    return 0


def loaders_for(medium: str) -> list[str]:
    """The baseline first."""
    return sorted(shipped_loaders(medium), key=lambda name: name != "pytorch")


def _with_dataset(study: str, found: Survey, folder: Path) -> str:
    """In place of the example's. JSON's values are YAML's too, whatever is in a name."""
    entry: Json = found.entry | ({"size": 224} if any(map(any, found.sizes)) else {})
    entry |= {"skip_unreadable": True} if found.unreadable else {}
    if not found.source.remote and Path(entry["path"]).is_relative_to(folder.resolve()):
        entry["path"] = str(Path(entry["path"]).relative_to(folder.resolve()))
    lines = [
        f"    {key}: {json.dumps(value, ensure_ascii=not str(value).isprintable())}" for key, value in entry.items()
    ]
    hint = "max_samples: {} # a sample is enough to time loaders on; remove this line to use all"
    lines += [f"    {hint.format(LARGE)}"] * (found.samples > LARGE)
    start, end = study.index("datasets:\n"), study.index("\nrepeats:")
    study = "\n".join([f"{study[:start]}datasets:", "  mine:", *lines, study[end:]])
    if found.source.task == "detection":
        study = study.replace("transform: imagenet # or randaugment, paper, or", "transform: paper # or")
    if found.source.medium != "image":  # which has one transform, and other loaders
        study = re.sub(r"(?m)^ *(# )?transform:.*\n", "", study)
        study = re.sub(r"(?m)^( *loader:).*", rf"\1 [{', '.join(loaders_for(found.source.medium))}]", study)
        study = study.replace("resnet50, model", f"{SMALL_MODELS[found.source.medium][0]}, model")
        study = study.replace(" or h100-resnet50", "")
        study = re.sub(r"(?m)^( *batch_size:).*", rf"\1 {found.source.traits.batch_size}", study)
    if found.source.remote:
        study = study.replace("# storage: [local, lan] #", "storage: source # or local for a copy;")
    return study
