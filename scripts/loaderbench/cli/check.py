"""Run the contract suite on an adapter, and say what is wrong with it."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from loaderbench.host.writable import require_writable_folder
from loaderbench.locations import STUDIES
from loaderbench.report.outcomes import audit_of
from loaderbench.report.resuming import read_resuming
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.plan import Plan, Row
from loaderbench.schema.records import Result
from loaderbench.schema.resuming import Verdict
from loaderbench.schema.rows import Resuming
from loaderbench.schema.serial import Json, from_json
from loaderbench.schema.study import LoaderEntry
from loaderbench.study.entries import require_adapter, resolve_loader
from loaderbench.study.own_code import anchored
from loaderbench.study.paths import expanded
from loaderbench.study.yaml_files import read_yaml, write_yaml
from loaderbench.workflow import launching as workflow

HINTS = {
    Code.MISSING: "Is a short last batch dropped, or do workers or ranks skip part of the data?",
    Code.DUPLICATES: "Does every worker and rank read only its own part? `request.rank` and `request.ranks` say which.",
    Code.UNEXPECTED: "Keep only the samples whose target passes `request.filter`, where there is one.",
    Code.SAME_ORDER_EVERY_EPOCH: "Seed the shuffle with `request.seed` plus the epoch's number.",
    Code.POORLY_SHUFFLED: "Samples come sorted by class, so write `dataset.mixed_entries(options)`.",
    Code.UNEVEN_RANKS: "Pad or drop so that all ranks take the same number of steps, or training would hang.",
    Code.WRONG_PIXELS: "Images must be RGB and normalised, and not randomised when `request.augment` is false.",
    Code.NOT_NORMALISED: "With the tuned recipe, pass the epochs through `request.finish`.",
    Code.STEP_DIFFERS: "Every step of the transform must run at its full strength, as in `request.transform`.",
    Code.WRONG_LABEL: "Labels must stay with their ids.",
    Code.MISSING_MODULE: "Add it to the env file, and give that with --env.",
    Code.S3_AS_FILE: 'If the library can\'t read S3, say so in ABOUT: "unsupported": {"s3": "the reason"}.',
    Code.NOT_RESUMABLE: "Does the state count only the batches that were delivered, and not those read ahead?",
}
STATUS_WORDS = {"ok": "ok", "unsupported": "unsupported", "invalid": "WRONG", "failed": "CRASHED"}
STATUS_WIDTH = 12
CHECKS = Path("results", "checks")
RESUMED = ("varied sizes", "two ranks", "tuned")  # the experiments that are also audited for resuming, if it can resume


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("adapter", metavar="ADAPTER", help="a Python file, or a shipped loader's name")
    parser.add_argument("--env", type=Path, help="its conda env file; default: PyTorch's, or the shipped loader's")
    parser.add_argument("--version", help="another version of its library")
    parser.add_argument("--transform", metavar="T", help="check it with this one, on classification; default: paper")
    parser.add_argument(
        "--with", dest="packages", action="append", default=[], metavar="PACKAGE", help="a pip requirement"
    )


def main(arguments: Namespace) -> int:
    workflow.require_working_folder()
    require_writable_folder(CHECKS)
    name = Path(arguments.adapter).stem
    entry = _loader_entry(arguments)
    loader = resolve_loader(name, {name: from_json(LoaderEntry, entry)})
    require_adapter(loader)

    study = _contract_study(name, entry, arguments)
    plan = _audit(study, name, arguments)
    has_state = any(audit_of(plan, row.audit).has_state for row in plan.rows if not row.unsupported)
    if has_state or loader.about.resume:
        cases = study["experiments"]
        for case in RESUMED:
            cases[f"resuming, {case}"] = cases[case] | {"resume": True}
        plan = _audit(study, name, arguments)

    print()
    statuses: Counter[str] = Counter()
    for row in plan.rows:
        result = _result_of(row, plan)
        _print_result(row.experiment, result)
        statuses[result.status] += 1
    wrong = statuses["invalid"] + statuses["failed"]
    print(f"\n{name}: {statuses['ok']} passed, {wrong} wrong, {statuses['unsupported']} unsupported.")
    return 0 if statuses["ok"] and not wrong else 1


def _loader_entry(arguments: Namespace) -> Json:
    """Returns the entry that a study's `loaders` would have for the adapter."""
    is_file = arguments.adapter.endswith(".py")
    entry = {"adapter": _absolute(arguments.adapter) if is_file else arguments.adapter}
    if arguments.env:
        entry["env"] = _absolute(arguments.env)
    if arguments.version:
        entry["version"] = arguments.version
    return entry


def _absolute(path: str | Path) -> str:
    return str(expanded(path).absolute())


def _contract_study(name: str, entry: Json, arguments: Namespace) -> Json:
    """Returns the shipped study `contract`, for this loader alone."""
    study = read_yaml(STUDIES / "contract.yaml")
    settings = {"loader": name}
    cases = study["experiments"]
    if arguments.transform:
        settings["transform"] = anchored(arguments.transform, Path.cwd())
        cases = {case: grid for case, grid in cases.items() if grid["dataset"] != "boxes"}
    study["experiments"] = {case: grid | settings for case, grid in cases.items()}
    return study | {"loaders": {name: entry}, "packages": arguments.packages}


def _audit(study: Json, name: str, arguments: Namespace) -> Plan:
    """Runs the study's audits, and returns its plan."""
    path = write_yaml(CHECKS / f"check-{name}.yaml", study)
    plan = workflow.plan_of(path, arguments.snakemake)
    # Audits of resuming usually have the machine to themselves. Here they may run side by side, as no time is shown.
    side_by_side = ("--set-threads", "audit_resuming=1")
    workflow.snakemake(path, arguments.snakemake, "audits", *side_by_side, verbose=arguments.verbose)
    return plan


def _result_of(row: Row, plan: Plan) -> Result:
    if row.unsupported:
        return Result(status="unsupported", reason=row.unsupported.message)
    audit = audit_of(plan, row.audit)
    resuming = read_resuming(plan, row) if audit.status == "ok" else None
    return _result_of_resuming(resuming) if resuming else audit


def _result_of_resuming(resuming: Resuming) -> Result:
    result = Result(reason=resuming.describe(), log=resuming.log)
    if not resuming.verdict:
        result.status = "failed"
    elif resuming.verdict == Verdict.UNSUPPORTED:
        result.status = "unsupported"
    elif resuming.verdict == Verdict.LOSSY:
        result.status = "invalid"
        result.findings = [Finding(Code.NOT_RESUMABLE, "")]
    return result


def _print_result(case: str, result: Result) -> None:
    text = f"{case}: {result.reason}" if result.reason else case
    print(f"{STATUS_WORDS[result.status]:{STATUS_WIDTH}}{text}")
    details = list(dict.fromkeys(HINTS[finding.code] for finding in result.findings if finding.code in HINTS))
    if result.log:
        details.append(f"log: {result.log}")
    for line in details:
        print(" " * STATUS_WIDTH + line)
