"""Write a commented study to start from."""

import json
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from loaderbench.cli import reading
from loaderbench.errors import UserError
from loaderbench.host.disk import write_atomically
from loaderbench.host.writable import require_writable_folder
from loaderbench.inspect.recognising import flag_of
from loaderbench.inspect.survey import Survey, survey
from loaderbench.inspect.wording import survey_text
from loaderbench.locations import WORKFLOW
from loaderbench.schema.serial import Json
from loaderbench.study.consumers import SMALL_MODELS
from loaderbench.study.entries import shipped_loaders
from loaderkit.dataset.source import Source

LARGE = 20_000  # the study that is written for a larger dataset is limited to this many samples


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("study", metavar="file", nargs="?", default="study.yaml", type=Path, help="default: study.yaml")
    parser.add_argument("--slurm", action="store_true", help="also write profiles/slurm, for a cluster")
    parser.add_argument(
        "--from", dest="data", metavar="PATH", help=f"write the dataset's entry for {reading.PATH_HELP}"
    )
    reading.add_flags(parser)


def main(arguments: Namespace) -> int:
    file = arguments.study if arguments.study.suffix in (".yaml", ".yml") else Path(f"{arguments.study}.yaml")
    templates = {file: WORKFLOW / "config" / "example.yaml"}  # by the path that each is copied to
    if arguments.slurm:
        for template in (WORKFLOW / "profiles" / "slurm").glob("*.yaml"):
            templates[Path("profiles/slurm", template.name)] = template
    for target in templates:
        if target.exists():
            raise UserError(f"{target} exists already, and is left as it is")
    given = reading.given_keys(arguments)
    if given and not arguments.data:
        raise UserError(f"{flag_of(min(given))} says how to read a path; give that with --from")
    for target in templates:
        require_writable_folder(target.parent)

    texts = {target: template.read_text("utf-8") for target, template in templates.items()}
    if arguments.data:
        reading.require_outside(file, arguments.data)
        surveyed = survey(arguments.data, given)
        print(survey_text(surveyed))
        study = _with_dataset(texts[file], surveyed, file.absolute().parent)
        texts[file] = _with_fitting_grid(study, surveyed.source)
    for target, text in texts.items():
        write_atomically(target, text)
    print(f"Wrote {', '.join(map(str, templates))}. Edit, then: loaderbench run {file}")
    return 0


def _with_dataset(study: str, surveyed: Survey, folder: Path) -> str:
    """Returns the example study with the surveyed dataset in place of its own. `folder` is where it will lie."""
    lines = ["datasets:", "  mine:"]
    for key, value in _entry(surveyed, folder.resolve()).items():
        # A JSON value is valid YAML, so this safely quotes any characters in a name.
        lines.append(f"    {key}: {json.dumps(value, ensure_ascii=not str(value).isprintable())}")
    if surveyed.samples > LARGE:
        lines.append(f"    max_samples: {LARGE} # a sample is enough to time loaders on; remove this line to use all")
    before = study[: study.index("datasets:\n")]
    after = study[study.index("\nrepeats:") :]
    return before + "\n".join([*lines, after])


def _entry(surveyed: Survey, folder: Path) -> Json:
    entry = dict(surveyed.entry)
    if any(width or height for width, height in surveyed.sizes):
        entry["size"] = 224
    if surveyed.unreadable:
        entry["skip_unreadable"] = True
    path = Path(entry["path"])
    if not surveyed.source.remote and path.is_relative_to(folder):
        entry["path"] = str(path.relative_to(folder))
    return entry


def _with_fitting_grid(study: str, source: Source) -> str:
    """Returns the study with settings that suit the source. The example's are for classifying images on a disk."""
    if source.task == "detection":
        study = study.replace("transform: imagenet # or jitter, randaugment, paper, or", "transform: paper # or")
    if not source.traits.has_other_transforms:  # such a medium has its own loaders and models too
        baseline_first = sorted(shipped_loaders(source.medium), key=lambda name: name != "pytorch")
        study = re.sub(r"(?m)^ *(# )?transform:.*\n", "", study)
        study = re.sub(r"(?m)^( *loader:).*", rf"\1 [{', '.join(baseline_first)}]", study)
        study = study.replace("resnet50, model", f"{SMALL_MODELS[source.medium][0]}, model")
        study = study.replace(" or h100-resnet50", "")
        study = re.sub(r"(?m)^( *batch_size:).*", rf"\1 {source.traits.batch_size}", study)
    if source.remote:
        study = study.replace("# storage: [local, lan] #", "storage: source # or local for a copy;")
    return study
