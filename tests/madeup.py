"""Records made up for tests of what comes after them."""

import math
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from loaderbench.results.records import PLAN_VARIABLE, write_plan, write_record
from loaderbench.schema.cell import Cell
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import AuditJob, CeilingJob, MeasureJob
from loaderbench.schema.parts import Hardware
from loaderbench.schema.records import (
    AuditResult,
    CeilingResult,
    CopyResult,
    DatasetFacts,
    DatasetResult,
    Provenance,
    Record,
    RunResult,
    StorageFacts,
    TimedWindow,
    Timeline,
    Turns,
)
from loaderbench.schema.rows import CellRow
from loaderbench.stages import aggregate, page, plot

MACHINE = Provenance(Hardware("Made-up CPU", cores=2, memory_gb=8, gpu=""), host="h", usable_cores=2, revision="r")


def audit_record(job):
    facts = DatasetFacts("classification", ["0"], 96, 1000, 20, 32, False, [0.5] * 3, [0.5] * 3)
    result = AuditResult(
        **{"expected": 96, "delivered": 96, "missing": 0, "duplicates": 0, "pixel_error": 0, "shuffle_score": 1},
        filter_method="query" if job.cell.filter else "",
        dataset=DatasetResult(dataset=facts, headline="96 images"),
        conversion=Record(provenance=MACHINE, result=CopyResult(seconds=1, bytes=2000)),
    )
    return Record(provenance=MACHINE, result=result)


def run_record(job, rate, hardware):
    """Twenty batches at a steady rate, after one second to build and one to wait."""
    gap = 64 / rate
    stamps = [2 + gap * step for step in range(20)]
    result = RunResult(
        init_s=1,
        total_s=21 * gap + 2,
        epoch_ends_s=[stamps[9], stamps[19]],
        window=TimedWindow(15 * gap, 5, 15, 15 * 64, cpu_s=0.96, steady=True, whole_epochs=0, start_s=stamps[4]),
        filter_setup_s=0.01 if job.cell.filter else None,
        ranks=[Timeline([stamp - gap / 4 for stamp in stamps], stamps, [64] * 20)],
    )
    return Record(
        provenance=replace(MACHINE, hardware=replace(MACHINE.hardware, **hardware)),
        result=result,
        cell=job.cell,
        bound=job.bound,
        storage=StorageFacts(file_system="ext4", fits_in_memory=True),
        memory_mb=[(1, 300)],
        job_s=8,
    )


def ceiling_record(speed, job):
    rates = {"read": 90_000, "decode": 4000, "transform": 20_000, "collate": 50_000}
    rates = {stage: speed * rate for stage, rate in rates.items()}
    rates |= {"read cold": 2000} if job.cold else {}
    return Record(provenance=MACHINE, result=CeilingResult(samples_per_s=rates, decoder="Pillow"))


def in_turns(record, reference, rate):
    """Edit a record as if its run had been interleaved with a reference at this rate."""
    theirs = run_record(reference, rate, {}).result
    spans = []
    for result in (record.result, theirs):
        result.read_ahead, result.epoch_samples = 0, 640
        opened, turn_s = result.window.start_s, result.window.seconds / 10
        spans.append([(opened + turn * turn_s, opened + (turn + 1) * turn_s) for turn in range(10)])
    record.turns = Turns(*spans, reference.cell, theirs)


def cell(loader, recipe, rate, error=0.005, repeats=3, stall=0.5, workers=4, codes="", **more):
    """Return the row of a cell that was timed separately, with this standard error. `more` are further fields."""
    variance = error**2 if repeats > 1 else math.nan
    spread = math.exp(2.1 * math.sqrt(variance))
    store_format = more.get("format", "files" if loader == "pytorch" else loader)
    row = CellRow(
        experiment="e",
        **Cell("photos", loader, recipe, "step:20ms", workers=workers).columns(),
        bound="2 seconds",
        changed_settings=(recipe == "tuned") + (workers != 4),
        format=store_format,
        converts=store_format not in ("files", "source"),
        device="cpu",
        synthetic="emulated accelerator",
        doubts=[Finding(Code(code), code) for code in codes.split()],
        expected=1000,
        conversion_s=2,
        store_bytes=6e7,
        repeats=repeats,
        timing="apart",
        samples_per_s=rate,
        steady_samples_per_s=rate,
        worth=rate,
        ci_low=rate / spread,
        ci_high=rate * spread,
        errors={f"{loader} {recipe} {workers} {more.get('shrink')}": (variance, 20)},
        relative=1,
        relative_low=1 / spread,
        relative_high=spread,
        reference_shrink=more.get("shrink", "none"),
        epoch_start_s=0,
        headroom=1,
        stall_fraction=stall,
        rates=[rate] * repeats,
        stalls=[stall] * repeats,
        cpu_s_per_sample=1,
        peak_memory_mb=1,
        bottleneck="CPU",
        hardware="made up",
        memory_gb=16,
        page_cache="in memory",
    )
    return replace(row, **more)


def write_records(
    plan, rate_of, hardware_of=lambda job: {}, change=None, turns=False, machine=lambda cell: 1, drift=None
):
    """Write a record for each of the plan's audits, ceilings and runs. A cell whose rate is None gets no runs.

    `hardware_of` says how a run's hardware differs from the usual, and `change` may edit each run's result. The
    machine's speed is `drift[job.id]` if that is given, and otherwise `machine(cell)` with a little noise.
    """

    def write(job, record):
        named = {"cell": getattr(job, "cell", None), "repeat": job.repeat or None, "audit": getattr(job, "audit", None)}
        named |= {"device": job.device, "options": getattr(job, "options", None)}
        record.provenance = replace(record.provenance, started=datetime.now(UTC).isoformat())
        write_record(Path(job.output), replace(record, stage=job.stage, depends=job.depends, study=plan.study, **named))

    for job in (job for job in plan.jobs.values() if job.wanted):
        if isinstance(job, AuditJob):
            write(job, audit_record(job))
        elif isinstance(job, CeilingJob):
            speed = (drift or {}).get(job.id, 1)
            record = ceiling_record(speed, job)
            if turns and job.beside:
                reference = plan.jobs[job.beside]
                rate = rate_of(reference.cell) * speed
                lookalike = run_record(reference, rate, {})
                in_turns(lookalike, reference, rate)
                record.turns = lookalike.turns
            write(job, record)
        elif isinstance(job, MeasureJob) and rate_of(job.cell):
            speed = drift[job.id] if drift else machine(job.cell) * (0.99, 1, 1 / 0.99, 1)[job.repeat - 1]
            record = run_record(job, rate_of(job.cell) * speed, hardware_of(job))
            if turns and job.beside:
                reference = plan.jobs[job.beside]
                in_turns(record, reference, rate_of(reference.cell) * speed)
            if change:
                change(record.result)
            write(job, record)


def report(space, monkeypatch, rate_of, hardware_of=lambda job: {}, figures=False, render=True, **settings):
    """Run the reporting stages on made-up runs. Without `render`, which is slow, the figures' files stay empty."""
    if not render:
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **options: path.touch())
    made = {name: settings.pop(name) for name in ("change", "turns", "machine", "drift") if name in settings}
    write_records(plan := space.plan(**settings), rate_of, hardware_of, **made)
    write_plan(space.folder / "plan.json", plan)
    monkeypatch.setenv(PLAN_VARIABLE, str(space.folder / "plan.json"))
    space.results = Path(plan.folder)
    for name, stage in {"aggregate": aggregate, **({"plot": plot, "page": page} if figures else {})}.items():
        stage.run(plan.jobs[plan.reports[name]])
    return space.table()
