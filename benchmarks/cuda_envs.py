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
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))

from tabulate import tabulate

from loaderbench.envs.environments import conda_environment
from loaderbench.envs.install_wheels import CACHE
from loaderbench.host.disk import format_bytes
from loaderbench.locations import STUDIES
from loaderbench.report.outcomes import audit_of
from loaderbench.schema.plan import Plan
from loaderbench.study.entries import resolve_loader, shipped_loaders
from loaderbench.study.yaml_files import read_yaml, write_yaml
from loaderbench.workflow import launching as workflow

CASES = ("varied sizes", "tuned", "S3")  # between them: the writer, torchvision's decoder and the S3 client

Files = dict[int, int]  # bytes by inode, so that a linked file counts once


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loaders", nargs="+", default=shipped_loaders(), choices=shipped_loaders())
    parser.add_argument("--make-only", action="store_true", help="audit nothing")
    arguments = parser.parse_args()
    envs = {name: conda_environment(resolve_loader(name, {}).env, "cuda").file for name in arguments.loaders}
    os.chdir(folder := tempfile.mkdtemp(prefix="cuda-envs-"))
    study, began = write_study(envs), time.monotonic()
    if workflow.snakemake(study, ["--conda-create-envs-only"], "audits"):
        return 1
    print(f"Making the envs took {time.monotonic() - began:.0f} s.")
    wrong = 0
    if not arguments.make_only:
        workflow.snakemake(study, [], "audits")
        wrong = tell_audits(workflow.plan_of(study, []))
    tell_disk(prefixes(study, envs))
    print(f"Records and logs: {folder}")
    return int(bool(wrong))


def write_study(envs: dict[str, Path]) -> Path:
    """On the CPU a loader's `env` is used as it is, with the script beside it."""
    study = read_yaml(STUDIES / "contract.yaml") | {"device": "cpu"}
    study["loaders"] = {name: {"adapter": name, "env": str(env)} for name, env in envs.items()}
    study["experiments"] = {case: study["experiments"][case] | {"loader": list(envs)} for case in CASES}
    return write_yaml(Path("cuda-envs.yaml"), study)


def tell_audits(plan: Plan) -> int:
    """Returns how many went wrong."""
    results = [(row, audit_of(plan, row.audit)) for row in plan.rows if not row.unsupported]
    wrong = [(row, result) for row, result in results if result.status != "ok"]
    for row, result in wrong:
        print(f"{result.status}: {row.cell.loader}, {row.experiment}: {result.reason}")
    passed, unsupported = len(results) - len(wrong), len(plan.rows) - len(results)
    print(f"Audits: {passed} passed, {len(wrong)} wrong, {unsupported} unsupported.")
    return len(wrong)


def prefixes(study: Path, envs: dict[str, Path]) -> dict[str, Path]:
    command = workflow.command(study, ["--list-conda-envs"], "audits")
    listed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found = {Path(row[0]).name: Path(row[-1]) for line in listed.splitlines() if len(row := line.split("\t")) == 3}
    return {name: found[env.name] for name, env in envs.items()}


def tell_disk(envs: dict[str, Path]) -> None:
    together = files_in(next(iter(envs.values())).parent / CACHE)
    rows, apart = [["the shared wheels", "", format_bytes(sum(together.values()))]], 0
    for name, prefix in envs.items():
        own = files_in(prefix)
        added = sum(size for inode, size in own.items() if inode not in together)
        rows.append([name, format_bytes(sum(own.values())), format_bytes(added)])
        together, apart = together | own, apart + sum(own.values())
    rows.append(["all", format_bytes(apart), format_bytes(sum(together.values()))])
    print(tabulate(rows, ["", "alone", "adds to those above"], colalign=("left", "right", "right")))


def files_in(folder: Path) -> Files:
    statuses = (Path(parent, name).lstat() for parent, _, names in os.walk(folder) for name in names)
    return {status.st_ino: status.st_blocks * 512 for status in statuses}


if __name__ == "__main__":
    sys.exit(main())
