"""Makes every CUDA env, and audits its loader in it on the CPU: ./run python benchmarks/cuda_envs.py

It needs no GPU. The envs are the very ones that a study on a GPU uses, and they are kept. Some libraries phone home,
so you may run it with --make-only first, and then again without a network.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from tabulate import tabulate

from loaderbench.envs.cuda_builds import BUILDS, NEWEST, CudaBuild
from loaderbench.envs.environments import conda_environment, with_cuda_build
from loaderbench.envs.install_wheels import CACHE
from loaderbench.host.disk import format_bytes
from loaderbench.locations import STUDIES
from loaderbench.report.outcomes import audit_of
from loaderbench.schema.plan import Plan
from loaderbench.study.entries import all_loaders, resolve_loader, shipped_loaders
from loaderbench.study.yaml_files import read_yaml, write_yaml
from loaderbench.workflow import launching

CASES = ("varied sizes", "tuned", "S3")  # between them, they use the writer, torchvision's decoder and the S3 client
# The loaders that are audited on other media than images. Between them, they use each medium's decoders.
LOADERS_BY_MEDIUM = {"text": ["pytorch"], "audio": ["pytorch", "lhotse"], "video": ["pytorch", "pyav"]}
MEDIA_SAMPLES = 24

Files = dict[int, int]  # bytes by inode, so that a linked file counts once


@dataclass(frozen=True)
class Subject:
    """A loader that is audited on one medium, and the file of its CUDA env."""

    loader: str
    medium: str
    env: Path

    @property
    def name(self) -> str:
        return self.loader if self.medium == "image" else f"{self.loader}-{self.medium}"


def main() -> int:
    builds = {build.torch: build for build in BUILDS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loaders", nargs="+", default=all_loaders(), choices=all_loaders())
    parser.add_argument("--torch", default=NEWEST.torch, choices=builds, help="the build to make the envs with")
    parser.add_argument("--make-only", action="store_true", help="audit nothing")
    arguments = parser.parse_args()
    subjects = subjects_of(arguments.loaders, builds[arguments.torch])
    folder = tempfile.mkdtemp(prefix="cuda-envs-")
    os.chdir(folder)
    study = write_study(subjects)
    began = time.monotonic()
    if launching.snakemake(study, ["--conda-create-envs-only"], "audits"):
        return 1
    print(f"Making the envs took {time.monotonic() - began:.0f} s.")
    wrong = 0
    if not arguments.make_only:
        launching.snakemake(study, [], "audits")
        wrong = print_audits(launching.plan_of(study, []))
    print_disk_use(env_folders(study, subjects))
    print(f"Records and logs: {folder}")
    return 1 if wrong else 0


def subjects_of(loaders: list[str], build: CudaBuild) -> list[Subject]:
    """Returns what is to be audited of these loaders."""
    subjects = []
    for medium, names in ({"image": shipped_loaders()} | LOADERS_BY_MEDIUM).items():
        for name in names:
            if name in loaders:
                file = with_cuda_build(resolve_loader(name, {}).for_medium(medium).env, build)
                subjects.append(Subject(name, medium, env=conda_environment(file, "cuda").file))
    return subjects


def write_study(subjects: list[Subject]) -> Path:
    """Writes a study on the CPU that names the CUDA envs. A loader's `env` is then used as it is, with its script."""
    study = read_yaml(STUDIES / "contract.yaml") | {"device": "cpu"}
    study["loaders"] = {subject.name: {"adapter": subject.loader, "env": str(subject.env)} for subject in subjects}
    contract = study["experiments"]
    study["experiments"] = {}
    for medium in dict.fromkeys(subject.medium for subject in subjects):
        names = [subject.name for subject in subjects if subject.medium == medium]
        if medium == "image":
            study["experiments"] |= {case: contract[case] | {"loader": names} for case in CASES}
        else:
            study["datasets"][medium] = {"kind": "random", "medium": medium, "samples": MEDIA_SAMPLES}
            grid = {"dataset": medium, "loader": names, "recipe": ["default", "tuned"], "batch_size": 2}
            study["experiments"][medium] = grid
    return write_yaml(Path("cuda-envs.yaml"), study)


def print_audits(plan: Plan) -> int:
    """Prints the audits that failed, and returns how many did."""
    results = [(row, audit_of(plan, row.audit)) for row in plan.rows if not row.unsupported]
    wrong = [(row, result) for row, result in results if result.status != "ok"]
    for row, result in wrong:
        print(f"{result.status}: {row.cell.loader}, {row.experiment}: {result.reason}")
    passed = len(results) - len(wrong)
    unsupported = len(plan.rows) - len(results)
    print(f"Audits: {passed} passed, {len(wrong)} wrong, {unsupported} unsupported.")
    return len(wrong)


def env_folders(study: Path, subjects: list[Subject]) -> dict[str, Path]:
    """Returns the folder of each env, by its name, as Snakemake lists it."""
    command = launching.command(study, ["--list-conda-envs"], "audits")
    listed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    folder_by_file_name = {}
    for line in listed.splitlines():
        columns = line.split("\t")
        if len(columns) == 3:
            file, _container, folder = columns
            folder_by_file_name[Path(file).name] = Path(folder)
    return {subject.env.stem: folder_by_file_name[subject.env.name] for subject in subjects}


def print_disk_use(folders: dict[str, Path]) -> None:
    """Prints what each env would take alone, and what it adds to the envs before it, with which it shares files."""
    envs_folder = next(iter(folders.values())).parent
    counted = files_in(envs_folder / CACHE)
    rows = [["the shared wheels", "", format_bytes(sum(counted.values()))]]
    unshared_bytes = 0
    for name, folder in folders.items():
        files = files_in(folder)
        added_bytes = sum(size for inode, size in files.items() if inode not in counted)
        rows.append([name, format_bytes(sum(files.values())), format_bytes(added_bytes)])
        counted |= files
        unshared_bytes += sum(files.values())
    rows.append(["all", format_bytes(unshared_bytes), format_bytes(sum(counted.values()))])
    print(tabulate(rows, ["", "alone", "adds to those above"], colalign=("left", "right", "right")))


def files_in(folder: Path) -> Files:
    files = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            status = Path(parent, name).lstat()
            files[status.st_ino] = status.st_blocks * 512
    return files


if __name__ == "__main__":
    sys.exit(main())
