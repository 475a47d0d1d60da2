"""From a plan and whatever records exist to the tables' rows: one per run, and one per cell."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean

from loaderbench.report import metrics
from loaderbench.report.ceilings import StageCeiling, above_ceiling, explain, for_outdated, stage_ceilings
from loaderbench.report.metrics import Columns
from loaderbench.report.outcomes import audit_of, outcome_of
from loaderbench.report.ratios import APART, IN_TURNS, Measured, relate
from loaderbench.report.resuming import resume_columns, why_not_resumable
from loaderbench.report.scaling import add_efficiency, on_one_machine, slowest_rank
from loaderbench.report.statistics import mean_interval
from loaderbench.results.records import read_record
from loaderbench.runner.heartbeat import beat
from loaderbench.runner.readiness import NOT_NEEDED
from loaderbench.schema.findings import Code, Finding, messages
from loaderbench.schema.jobs import AS_IS, Job, MeasureJob
from loaderbench.schema.plan import Plan, Row
from loaderbench.schema.records import AuditResult, CopyResult, DatasetResult, Record, Result, RunResult
from loaderbench.timing.pace import Pace
from loaderbench.timing.pairs import log_ratios
from loaderkit.media.traits import TRAITS

AUDITED = (
    "expected",
    "delivered",
    "missing",
    "duplicates",
    "pixel_error",
    "shuffle_score",
    "filter_method",
    "pixel_check",
)
OF_MEDIA = ("dropped_tokens", "padding_share", "waveform_error")
UNSTABLE_SPREAD = 1.2  # fastest repeat ÷ slowest

Run = tuple[Columns, Record[RunResult]]


@dataclass
class Collection:
    plan: Plan
    earlier_ceilings: list[StageCeiling]  # those of the outdated cells
    ceilings: list[StageCeiling] = field(default_factory=list)
    runs: list[Columns] = field(default_factory=list)
    cells: list[Columns] = field(default_factory=list)
    measured: list[Measured] = field(default_factory=list)
    conversions: dict[tuple[str, ...], Columns] = field(default_factory=dict)
    datasets: dict[str, Columns] = field(default_factory=dict)

    def add(self, row: Row) -> None:
        beat()
        cell = _describe(row, row.device or self.plan.device)
        if found := row.unsupported:
            self.cells.append(cell | _outcome(Result(status="unsupported", reason=found.message, findings=[found])))
            return
        audit = audit_of(self.plan, row.audit)
        if audit.dataset and audit.conversion:
            self._add_conversion(row, audit.dataset, audit.conversion)
            cell |= _audited(row, audit, audit.dataset, audit.conversion.result)
        if audit.status != "ok":
            self.cells.append(cell | _outcome(audit))
            return
        cell |= resume_columns(self.plan, row)

        by_hardware: dict[str, list[Run]] = defaultdict(list)
        unfinished = []
        for repeat, name in enumerate(row.runs, start=1):
            job, record = self.plan.jobs[name], outcome_of(self.plan, name, RunResult)
            run = cell | {"repeat": repeat, "log": job.log}
            if isinstance(record, Result) and (record.status == NOT_NEEDED or _may_not_be_needed(job, record)):
                continue
            if isinstance(record, Record):
                run |= {"status": "ok", "reason": "", "record": job.output, "trace": f"traces/{name}.json.gz"}
                run |= metrics.run_metrics(record) | _doubts(metrics.doubts(record)) | _of_turns(record)
                run["units_per_s"] = run["samples_per_s"] * cell["units_per_sample"]
                run |= slowest_rank([record]) | on_one_machine(cell, [record])
                by_hardware[record.provenance.hardware.label].append((run, record))
            else:
                unfinished.append(_outcome(record) | {"log": record.log or job.log})
                run |= unfinished[-1]
            self.runs.append(run)

        # If a repeat failed, those that survived may not be typical, so the cell gets no rate.
        broken = [each for each in unfinished if each["status"] != "pending"]
        if broken or not by_hardware:
            self.cells.append(cell | (broken or unfinished)[0] | {"repeats": sum(map(len, by_hardware.values()))})
            return
        doubts = [Finding(Code.OUTDATED, f"outdated: {row.outdated}")] * bool(row.outdated)
        doubts += [Finding(Code.PARTIAL, f"partial: {len(unfinished)} of its repeats are to come")] * bool(unfinished)
        if len(by_hardware) > 1:
            mixed = "its repeats ran on unlike hardware, and each kind has its own row"
            doubts.append(Finding(Code.MIXED_HARDWARE, mixed))
        if self.plan.resumable and (barred := why_not_resumable(row, cell)):
            doubts.append(barred)
        for runs in by_hardware.values():
            records = [record for _, record in runs]
            pooled = cell | _pool(runs, doubts, to_accuracy=bool(row.target_accuracy))
            self.cells.append(pooled := pooled | slowest_rank(records) | on_one_machine(cell, records))
            path = Path(runs[0][0]["record"])
            path = path.parent if runs[0][1].depends else path  # the first release's records lie in one folder
            self.measured.append(Measured(row, path.name.rpartition("-")[2], pooled, records))

    def finish(self) -> None:
        """What can be said of a cell only once all are there."""
        anchors = relate(self.measured)
        add_efficiency(self.measured)
        self.ceilings = stage_ceilings(self.plan, anchors)
        for each in self.measured:
            cell, row = each.columns, each.row
            cell |= _doubts([*cell["doubts"], *_of_spread(each)])
            cell["worth"], cell["units_per_s"] = cell["samples_per_s"], cell["samples_per_s"] * cell["units_per_sample"]
            if self.plan.epochs and row.converts:
                cell["worth"] = 1 / (1 / cell["worth"] + cell["conversion_s"] / cell["expected"] / self.plan.epochs)
            if "sample_bytes" in cell and not row.synthetic:
                ceilings = self.ceilings
                if row.outdated:
                    ceilings = [for_outdated(ceiling, anchors, row.outdated) for ceiling in self.earlier_ceilings]
                cell |= explain(cell, ceilings, cell["sample_bytes"])
                cell |= _doubts([*cell["doubts"], *above_ceiling(cell)])

    def _add_conversion(self, row: Row, dataset: DatasetResult, conversion: Record[CopyResult]) -> None:
        name, facts, shrinking = row.cell.dataset, dataset.dataset, dataset.shrinking
        source_bytes = shrinking.original_bytes if shrinking else facts.total_bytes
        common = {"dataset": name, "generated": row.kind == "random"}
        self.conversions[name, row.cell.shrink, row.cell.loader] = common | {
            "loader": row.cell.loader,
            "format": row.format,
            "seconds": conversion.result.seconds,
            "bytes": conversion.result.bytes,
            "source_bytes": source_bytes,
            "hardware": conversion.provenance.hardware.label,
            "shrink": row.cell.shrink,
            "shrink_s": shrinking.seconds if shrinking else math.nan,
        }
        self.datasets[name] = common | {
            "kind": row.kind,
            "task": row.task,
            "size": row.size,
            "samples": facts.count,
            "classes": len(facts.classes),
            "bytes": source_bytes,
            "counts": shrinking.original_headline if shrinking else dataset.headline,
        }


def collect(plan: Plan) -> Collection:
    earlier = [StageCeiling(**row) for each in plan.ceilings for row in each.earlier]
    collection = Collection(plan, earlier)
    for row in plan.rows if plan.every_run else _with_the_runs_made(plan):
        collection.add(row)
    if not collection.cells:  # the tables need a row
        waiting = Result(status="pending", reason="the budget was spent before it ran")
        collection.cells.append(_describe(plan.rows[0], plan.device) | _outcome(waiting))
    collection.finish()
    current = {each.workload for each in collection.ceilings}
    collection.ceilings += [each for each in earlier if each.workload not in current]
    return collection


def _with_the_runs_made(plan: Plan) -> list[Row]:
    def made(name: str) -> bool:
        path = Path(plan.jobs[name].output)
        return path.exists() and read_record(path, Result).result.status != "out of time"

    rows = [replace(row, runs=list(filter(made, row.runs))) for row in plan.rows]
    return [row for row in rows if row.runs or row.unsupported]


def _may_not_be_needed(job: Job, result: Result) -> bool:
    return result.status == "pending" and isinstance(job, MeasureJob) and bool(job.precision)


def _codes(findings: list[Finding]) -> str:
    return " ".join(dict.fromkeys(finding.code for finding in findings if finding.code != Code.OTHER))


def _outcome(result: Result) -> Columns:
    columns = {"status": result.status, "reason": result.reason, "log": result.log or ""}
    return columns | {"codes": _codes(result.findings), "repeats": 0}


def _doubts(findings: list[Finding]) -> Columns:
    return {"warnings": messages(findings), "codes": _codes(findings), "doubts": findings}


def _of_turns(record: Record[RunResult]) -> Columns:
    if not (record.turns and (blocks := log_ratios(record))):
        return {"timing": APART}
    reference = Pace(record.turns.reference).rate(record.whole_samples)
    return {"timing": IN_TURNS, "relative": math.exp(fmean(blocks)), "reference_samples_per_s": reference}


def _of_spread(each: Measured) -> list[Finding]:
    cell, doubts = each.columns, []
    if math.isnan(cell["ci_low"]):
        doubts.append(Finding(Code.ONE_REPEAT, "one repeat, so no interval"))
    # Between runs that took turns, the rates' drift has cancelled.
    repeats = cell["ratios"] if each.paired else cell["rates"] if cell["timing"] == APART else [1]
    if (spread := max(repeats) / min(repeats)) > UNSTABLE_SPREAD:
        doubts.append(Finding(Code.UNSTABLE, f"unstable: repeats differ by {spread - 1:.0%}"))
    if (asked := each.row.precision) and (reached := cell["relative_high"] / cell["relative"] - 1) > asked:
        doubts.append(Finding(Code.IMPRECISE, f"imprecise: its ratio is known only to ±{reached:.1%}"))
    return doubts


def _describe(row: Row, device: str) -> Columns:
    cell, consumer, unit = row.cell, row.consumer, row.bound.unit
    limit = getattr(row.bound, unit)
    bound = f"{limit:g} {unit.removesuffix('s') if limit == 1 and unit != 'batches' else unit}"
    if target := row.target_accuracy:
        bound, unit = f"until {100 * target:g}% accuracy, in at most {limit} passes", "accuracy"
    synthetic = {
        "generated data": row.kind == "random",
        "synthetic loader": row.synthetic,
        "emulated accelerator": consumer.step_s,
        "emulated network": row.storage and not row.storage.bucket,
    }
    return {
        "experiment": row.experiment,
        **cell.columns(),
        "bound": bound,
        "bound_unit": unit,
        "outdated": row.outdated,
        "label": cell.label,
        "api": row.api,
        "own": row.own,
        "changed_settings": cell.tuned + (cell.workers != (row.reference or cell).workers),
        "image_size": row.size if cell.transform == "paper" else math.nan,
        "step_ms": 1000 * (consumer.step_s or math.nan) * cell.batch_size / (consumer.of_samples or cell.batch_size),
        "target_accuracy": target or math.nan,
        "synthetic_loader": row.synthetic,
        "threads": row.threads,
        "options": row.options,
        "format": row.format,
        "converts": row.converts,
        "unpacked": row.unpacked,
        "from_s3": bool(row.storage),
        "device": device,
        "task": row.task,
        "medium": row.medium,
        "unit": TRAITS[row.medium].unit,
        "units_per_sample": 1,
        "library": row.library,
        "real_model": consumer.real,
        "synthetic": ", ".join(label for label, applies in synthetic.items() if applies),
        "notes": "; ".join(row.notes),
    }


def _own_copies(row: Row, dataset: DatasetResult) -> list[str]:
    count = sum(dataset.converted.values()) * (row.format == AS_IS)
    of_all = f"{count:,} of {dataset.dataset.count:,} {TRAITS[row.medium].noun}s"
    return [f"{of_all} come from converted copies on the local disk"] * bool(count)


def _reads(row: Row, dataset: DatasetResult) -> str:
    """Where that doesn't go without saying."""
    if row.format == AS_IS:
        own = "your files as they are" + ", from the bucket" * bool(row.storage)
        return ", but ".join([own, *_own_copies(row, dataset)])
    if row.storage:
        return "a copy in S3"
    return "a copy on the local disk" * row.unpacked


def _audited(row: Row, audit: AuditResult, dataset: DatasetResult, conversion: CopyResult) -> Columns:
    return {
        **{name: getattr(audit, name) for name in AUDITED},
        **{name: value for name in OF_MEDIA if (value := getattr(audit, name)) is not None},
        "notes": "; ".join(row.notes + audit.notes + _own_copies(row, dataset)),
        "transform_steps": audit.steps,
        "gpu_decodes": audit.gpu_decodes,
        "own_operators": bool(audit.operators),
        "not_checked": messages(audit.not_checked),
        "image_size": audit.shape[-1] if audit.shape else math.nan if dataset.dataset.units else row.size,
        "units_per_sample": dataset.dataset.units / dataset.dataset.count / TRAITS[row.medium].counted_in or 1,
        "conversion_s": conversion.seconds,
        "store_bytes": conversion.bytes,
        "shrink_s": dataset.shrinking.seconds if dataset.shrinking else math.nan,
        "shrunk_bytes": dataset.dataset.total_bytes if dataset.shrinking else math.nan,
        "sample_bytes": dataset.dataset.total_bytes / dataset.dataset.count,
        "converted": dataset.converted,
        "unreadable": dataset.unreadable,
        "converted_bytes": dataset.converted_bytes,
        "reads": _reads(row, dataset),
        "data_warnings": dataset.warnings,
    }


def _pool(runs: list[Run], of_cell: list[Finding], to_accuracy: bool) -> Columns:
    rows, (first, first_record) = [row for row, _ in runs], runs[0]
    doubts = list(dict.fromkeys(doubt for _, record in runs for doubt in metrics.doubts(record)))
    doubts += of_cell
    pooled: Columns = {}
    for name in (*metrics.MEASURES, *metrics.COSTS, *metrics.EPOCH, *metrics.STEP, "headroom"):
        known = [row[name] for row in rows if not math.isnan(row[name])]
        pooled[name] = fmean(known) if known else math.nan
    if to_accuracy:  # a mean over only the repeats that got there would flatter the loader, so it takes all of them
        times = [row["time_to_accuracy_s"] for row in rows]
        pooled["curves"] = [metrics.accuracy_curve(record.result) for _, record in runs]
        if missed := sum(map(math.isnan, times)):
            doubts.append(
                Finding(Code.TARGET_MISSED, f"target missed: {missed} of {len(times)} repeats never got there")
            )
        else:
            pooled |= dict(zip(metrics.TIME_TO_ACCURACY, mean_interval(times), strict=True))
    return pooled | {
        "status": "ok",
        "reason": "",
        "repeats": len(runs),
        "rates": [row["samples_per_s"] for row in rows],
        "loader_digest": "-".join(first_record.depends.get(name, "") for name in ("loader's code", "loader's options")),
        "ratios": [row.get("relative") for row in rows],
        "stalls": [row["stall_fraction"] for row in rows],
        "totals": [row["total_s"] for row in rows],
        **_doubts(doubts),
        **{name: first[name] for name in ("hardware", "file_system", "versions", "usable_cores", "page_cache")},
        "timeline": metrics.timeline(first_record.result),
        "memory": metrics.memory_curve(first_record),
        "memory_gb": first_record.provenance.hardware.memory_gb,
    }
