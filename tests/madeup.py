"""Records made up for tests of what comes after them."""

from pathlib import Path

from loaderbench.records import PLAN_VARIABLE, write_record
from loaderbench.stages import aggregate, page, plot

HARDWARE = {"cpu": "Made-up CPU", "cores": 2, "memory_gb": 8, "gpu": ""}


def audit_record(job):
    counts = {"expected": 96, "delivered": 96, "missing": 0, "duplicates": 0, "pixel_error": 0, "shuffle_score": 1}
    dataset = {"dataset": {"count": 96, "classes": ["0"], "total_bytes": 1000}, "headline": "96 images"}
    conversion = {"result": {"seconds": 1, "bytes": 2000}, "provenance": {"hardware": HARDWARE}}
    found = {"notes": [], "filter_method": "query" if job["cell"]["filter"] else ""}
    return {"result": {"status": "ok", "reason": "", **counts, **found, "dataset": dataset, "conversion": conversion}}


def run_record(job, rate, hardware):
    """Twenty batches at a steady rate, after one second to build and one to wait."""
    gap = 64 / rate
    stamps = [2 + gap * step for step in range(20)]
    window = {
        "seconds": 15 * gap,
        "first_step": 5,
        "steps": 15,
        "samples": 15 * 64,
        "cpu_s": 0.96,
        "start_s": stamps[4],
    }
    result = {
        "status": "ok",
        "init_s": 1,
        "total_s": 21 * gap + 2,
        "epoch_ends_s": [stamps[9], stamps[19]],
        "window": window | {"steady": True, "whole_epochs": 0},
        "filter_setup_s": 0.01 if job["cell"]["filter"] else None,
        "ranks": [{"arrived_s": [stamp - gap / 4 for stamp in stamps], "consumed_s": stamps, "samples": [64] * 20}],
    }
    provenance = {"hardware": hardware, "host": "h", "usable_cores": 2, "started": "", "revision": "r"}
    rest = {
        "storage": {"file_system": "ext4", "fits_in_memory": True},
        "memory_mb": [[1, 300]],
        "packages": {},
        "bound": job["bound"],
    }
    return {"result": result | {"still_cached": []}, "provenance": provenance, "cell": job["cell"], **rest}


def ceiling_record(job):
    rates = {"read": 90_000, "decode": 4000, "transform": 20_000, "collate": 50_000}
    result = {
        "status": "ok",
        "samples_per_s": rates | ({"read cold": 2000} if job["cold"] else {}),
        "decoder": "Pillow",
    }
    return {"result": result, "provenance": {"hardware": HARDWARE, "usable_cores": 2}}


def report(space, monkeypatch, rate_of, hardware_of=lambda job: HARDWARE, figures=False, change=None, **settings):
    """Run the reporting stages on made-up runs. `change` may edit each run's record."""
    plan = space.plan(**settings)
    for job in plan["jobs"].values():
        if job["stage"] in ("audit", "ceiling"):
            write_record(Path(job["output"]), (audit_record if job["stage"] == "audit" else ceiling_record)(job))
        elif job["stage"] == "measure" and (rate := rate_of(job["cell"])):
            record = run_record(job, rate * (0.99, 1, 1 / 0.99, 1)[job["repeat"] - 1], hardware_of(job))
            if change:
                change(record)
            write_record(Path(job["output"]), record)
    write_record(space.folder / "plan.json", plan)
    monkeypatch.setenv(PLAN_VARIABLE, str(space.folder / "plan.json"))
    space.results = Path(plan["folder"])
    aggregate.run(plan["jobs"][plan["aggregate"]])
    if figures:
        plot.run(plan["jobs"][plan["plot"]])
        page.run(plan["jobs"][plan["page"]])
    return space.table()
