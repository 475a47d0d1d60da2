"""One checkpoint of a race: read how the candidates have done, and choose the next round's runs."""

import time

from loaderbench.advice.race import Candidate, next_round
from loaderbench.records import Json, read_plan, read_record
from loaderbench.report.metrics import run_metrics


def run(job: Json) -> Json:
    plan = read_plan()
    jobs, race = plan["jobs"], plan["race"]
    made = [name for earlier in job["needs"] for name in read_record(jobs[earlier]["output"])["result"]["chosen"]]
    rows = [row for row in plan["rows"] if not row["unsupported"]]
    candidates = [_candidate(row, set(made), plan) for row in rows]
    last = job["id"] == plan["rounds"][-1]
    chosen = [] if last else next_round(candidates, race, race["deadline"] - time.time())
    runs = [rows[candidates.index(each)]["runs"][each.runs] for each in chosen]
    ceilings = [names[0] for names in plan["ceilings"].values() if names and runs and not job["round"]]
    listed = ", ".join(f"{each.loader} ({each.recipe}, {each.workers} workers)" for each in chosen)
    return {"next": runs + ceilings, "chosen": made + runs, "headline": listed or "the race is over"}


def _candidate(row: Json, made: set[str], plan: Json) -> Candidate:
    jobs = plan["jobs"]
    candidate = Candidate(*(row["cell"][key] for key in ("loader", "recipe", "workers")))
    for record in (read_record(jobs[name]["output"]) for name in row["runs"] if name in made):
        candidate.runs += 1
        candidate.run_s.append(record.get("job_s", 0))
        if record["result"]["status"] == "ok":
            metrics = run_metrics(record)
            candidate.rates.append(metrics["samples_per_s"])
            candidate.stalls.append(metrics["stall_fraction"])
        else:
            candidate.out = True
    if candidate.runs:
        audit = read_record(jobs[row["audit"]]["output"])
        conversion = audit["result"].get("conversion", {})
        candidate.preparation_s = audit.get("job_s", 0) + conversion.get("job_s", 0)
        if conversion and row["format"] != "files":
            scale = plan["race"]["whole"]["samples"] / audit["result"]["expected"]
            candidate.conversion_s = scale * conversion["result"]["seconds"]
    return candidate
