"""Run the contract suite on an adapter, and say what is wrong with it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from loaderbench.host.writable import require_writable_folder
from loaderbench.locations import STUDIES
from loaderbench.report.metrics import Columns
from loaderbench.report.outcomes import audit_of
from loaderbench.report.resuming import found, resume_columns
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.plan import Plan, Row
from loaderbench.schema.records import Result
from loaderbench.schema.resuming import Verdict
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
CHECKS = Path("results", "checks")
RESUMED = ("varied sizes", "two ranks", "tuned")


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
    entry = {"adapter": _absolute(arguments.adapter) if arguments.adapter.endswith(".py") else arguments.adapter}
    entry |= {"env": _absolute(arguments.env)} if arguments.env else {}
    entry |= {"version": arguments.version} if arguments.version else {}
    require_adapter(loader := resolve_loader(name, {name: from_json(LoaderEntry, entry)}))

    study = read_yaml(STUDIES / "contract.yaml") | {"loaders": {name: entry}}
    study["experiments"] = {case: grid | {"loader": name} for case, grid in study["experiments"].items()}
    if arguments.transform:
        own = {"transform": anchored(arguments.transform, Path.cwd())}
        study["experiments"] = {
            case: grid | own for case, grid in study["experiments"].items() if grid["dataset"] != "boxes"
        }
    study["packages"] = arguments.packages
    plan = _audit(study, name, arguments)
    has_state = any(audit_of(plan, row.audit).has_state for row in plan.rows if not row.unsupported)
    if has_state or loader.about.resume:
        cases = {f"resuming, {case}": study["experiments"][case] | {"resume": True} for case in RESUMED}
        plan = _audit(study | {"experiments": study["experiments"] | cases}, name, arguments)
    print()
    verdicts = [_tell(row, plan) for row in plan.rows]
    passed, wrong = verdicts.count("ok"), len(verdicts) - verdicts.count("ok") - verdicts.count("unsupported")
    print(f"\n{name}: {passed} passed, {wrong} wrong, {verdicts.count('unsupported')} unsupported.")
    return int(bool(wrong) or not passed)


def _audit(study: Json, name: str, arguments: Namespace) -> Plan:
    path = write_yaml(CHECKS / f"check-{name}.yaml", study)
    plan = workflow.plan_of(path, arguments.snakemake)
    side_by_side = ("--set-threads", "audit_resuming=1")  # as no time is told
    workflow.snakemake(path, arguments.snakemake, "audits", *side_by_side, verbose=arguments.verbose)
    return plan


def _absolute(path: str | Path) -> str:
    return str(expanded(path).absolute())


def _of_resuming(cell: Columns) -> Result:
    status = {Verdict.LOSSY: "invalid", Verdict.UNSUPPORTED: "unsupported", "": "failed"}.get(cell["resume"], "ok")
    findings = [Finding(Code.NOT_RESUMABLE, "")] * (status == "invalid")
    return Result(status=status, reason=found(cell), findings=findings, log=cell.get("resume_log"))


def _tell(row: Row, plan: Plan) -> str:
    result = (
        Result(status="unsupported", reason=row.unsupported.message) if row.unsupported else audit_of(plan, row.audit)
    )
    if row.resume and result.status == "ok":
        result = _of_resuming(resume_columns(plan, row))
    word = {"ok": "ok", "unsupported": "unsupported", "invalid": "WRONG", "failed": "CRASHED"}[result.status]
    print(f"{word:12}{row.experiment}{': ' * bool(result.reason)}{result.reason}")
    hints = dict.fromkeys(HINTS[each.code] for each in result.findings if each.code in HINTS)
    for line in (*hints, *([f"log: {result.log}"] if result.log else [])):
        print(f"{'':12}{line}")
    return result.status
