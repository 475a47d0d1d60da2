"""Run the contract suite on an adapter, and say what is wrong with it."""

import ast
from argparse import ArgumentParser, Namespace
from pathlib import Path

from loaderbench.commands import workflow
from loaderbench.errors import UserError
from loaderbench.planning.entries import resolve_loader
from loaderbench.planning.identity import parse
from loaderbench.planning.layout import STUDIES
from loaderbench.planning.study import read_yaml, write_yaml
from loaderbench.records import Json
from loaderbench.report.outcomes import result_of

HINTS = {  # by a phrase of the audit's reason
    "missing": "Is a short last batch dropped, or do workers or ranks skip part of the data?",
    "duplicates": "Does every worker and rank read only its own part? `request.rank` and `request.ranks` say which.",
    "not asked for": "Keep only the samples whose target passes `request.filter`, where there is one.",
    "repeats the first": "Seed the shuffle with `request.seed` plus the epoch's number.",
    "barely mixed": "Stores are sorted by class, so shuffle the shards too, or use a larger buffer.",
    "unequal": "Pad or drop so that all ranks take the same number of steps, or training would hang.",
    "pixels are off": "Images must be RGB and normalised, and not randomised when `request.augment` is false.",
    "uint8": "With the tuned recipe, pass the epochs through `request.finish`.",
    "applied to": "Flip half of the images and cut a square out of each, as `request.transform` does.",
    "wrong label": "Labels must stay with their ids.",
    "No module named": "Add it to the env file, and give that with --env.",
    "s3:": 'If the library can\'t read S3, say so in ABOUT: "unsupported": {"s3": "the reason"}.',
}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("adapter", metavar="ADAPTER", help="a Python file, or a shipped loader's name")
    parser.add_argument("--env", type=Path, help="its conda env file; default: PyTorch's, or the shipped loader's")
    parser.add_argument("--version", help="another version of its library")


def main(arguments: Namespace) -> int:
    name = Path(arguments.adapter).stem
    entry = {"adapter": _absolute(arguments.adapter) if arguments.adapter.endswith(".py") else arguments.adapter}
    entry |= {"env": _absolute(arguments.env)} if arguments.env else {}
    entry |= {"version": arguments.version} if arguments.version else {}
    loader = resolve_loader(name, {"loaders": {name: entry}})
    defined = {node.name for node in ast.walk(parse(loader.adapter)) if isinstance(node, ast.FunctionDef | ast.alias)}
    for function in sorted({"read", "read" if loader.format == "files" else "write"} - defined):
        raise UserError(f"{loader.adapter} defines no function `{function}`")

    study = read_yaml(STUDIES / "contract.yaml") | {"loaders": {name: entry}}
    study["experiments"] = {case: grid | {"loader": name} for case, grid in study["experiments"].items()}
    path = write_yaml(Path("results", "checks", f"check-{name}.yaml"), study)
    plan = workflow.plan_of(path, arguments.snakemake)
    workflow.snakemake(path, arguments.snakemake, "audits")
    print()
    verdicts = [_tell(row, plan) for row in plan["rows"]]
    passed, wrong = verdicts.count("ok"), len(verdicts) - verdicts.count("ok") - verdicts.count("unsupported")
    print(f"\n{name}: {passed} passed, {wrong} wrong, {verdicts.count('unsupported')} unsupported.")
    return int(bool(wrong) or not passed)


def _absolute(path: str | Path) -> str:
    return str(Path(path).expanduser().absolute())


def _tell(row: Json, plan: Json) -> str:
    refused = {"status": "unsupported", "reason": row["unsupported"]}
    result = refused if row["unsupported"] else result_of(plan, row["audit"])
    status = result["status"]
    word = {"ok": "ok", "unsupported": "unsupported", "invalid": "WRONG", "failed": "CRASHED"}[status]
    print(f"{word:12}{row['experiment']}{': ' * bool(result['reason'])}{result['reason']}")
    if status in ("invalid", "failed"):
        hints = [hint for sign, hint in HINTS.items() if sign in result["reason"]]
        for line in (*hints, *([f"log: {result['log']}"] if result.get("log") else [])):
            print(f"{'':12}{line}")
    return status
