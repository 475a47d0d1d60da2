"""The paper's claims, each beside what this run measured."""

from collections.abc import Callable

import pandas as pd

from loaderbench.report.statistics import Outcome, cell_ratio, outcome, ratio_interval
from loaderbench.report.tables import (
    against_baseline,
    best_per_loader,
    describe_scenario,
    found,
    ok_cells,
    plain,
    scenarios,
)
from loaderbench.schema.findings import Code

HOLDS, FAILS = "holds", "doesn't hold"
UNTESTABLE, UNTESTED = "not testable on this hardware", "not tested by this study"

Finding = tuple[str, str]  # the verdict, and what was measured


def claims_table(summary: pd.DataFrame) -> pd.DataFrame:
    rows, summary = (
        [],
        summary[
            (summary.recipe == "default")
            & (summary["transform"] == "paper")
            & (summary.shrink == "none")
            & ~summary.synthetic_loader
        ],
    )  # as the paper ran them
    for claim, rule, test in CLAIMS:
        verdict, measured = test(summary)
        rows.append({"claim": claim, "verdict": verdict, "measured": measured, "holds_if": rule})
    return pd.DataFrame(rows)


def _where(cell: pd.Series) -> str:
    return describe_scenario(cell) + (f" [{cell.synthetic}]" if cell.synthetic else "")


def _conclude(findings: list[tuple[bool, str]], missing: str, testable: bool = True) -> Finding:
    measured = "; ".join(text for _, text in findings) or missing
    if not testable:
        return UNTESTABLE, measured
    if not findings:
        return UNTESTED, measured
    return HOLDS if sum(holds for holds, _ in findings) > len(findings) / 2 else FAILS, measured


def _steady(summary: pd.DataFrame) -> pd.DataFrame:
    """Runs too short for a steady rate have no say on claims about speed."""
    return ok_cells(summary[~found(summary, Code.TOO_SHORT)])


def _on_gpu(summary: pd.DataFrame) -> bool:
    return bool((summary.device == "cuda").all())


def _libraries_differ_little(summary: pd.DataFrame) -> Finding:
    cells = plain(_steady(summary))
    # On a CPU a real model hides every loader, which would make the claim hold for the wrong reason.
    trained = cells[cells.real_model & (cells.device == "cuda")]
    findings = []
    for group in scenarios(trained if len(trained) else cells[cells.consumer == "none"]):
        rates = best_per_loader(group).samples_per_s
        if len(rates) >= 3:
            close = int((rates / rates.median()).between(0.8, 1.25).sum())
            text = f"{close} of {len(rates)} near the median, fastest {rates.max() / rates.min():.1f}× the slowest"
            findings.append((close >= 0.75 * len(rates), f"{_where(group.iloc[0])}: {text}"))
    return _conclude(findings, "needs three loaders in one setting")


def _model_dominates_detection(summary: pd.DataFrame) -> Finding:
    cells = plain(_steady(summary))
    findings = []
    for group in scenarios(cells[cells.real_model & (cells.task == "detection")]):
        best = best_per_loader(group)
        stall, rate = best.stall_fraction.median(), best.samples_per_s.median()
        text = f"{rate:,.1f} samples/s on {group.device.iloc[0]}, waiting {stall:.0%} of the time"
        findings.append((stall < 0.1, f"{_where(group.iloc[0])}: {text}"))
    return _conclude(findings, "needs fasterrcnn on a GPU", testable=_on_gpu(summary))


def _ffcv_leads_on_several_gpus(summary: pd.DataFrame) -> Finding:
    cells = _steady(summary)
    findings = []
    for group in scenarios(cells[cells.ranks > 1]):
        best = best_per_loader(group)
        ffcv, others = best[best.library == "ffcv"], best[best.library != "ffcv"]
        if len(ffcv) and len(others):
            own, rival = ffcv.iloc[0], others.iloc[0]
            ratio = cell_ratio(own, rival)
            text = f"{ratio.value:.2f}× the best other, {rival.loader}, on {own.device}"
            findings.append((outcome(ratio) == Outcome.FASTER, f"{_where(own)}: {text}"))
    lacks_gpus = not findings and found(summary, Code.TOO_FEW_GPUS).any()
    return _conclude(findings, "needs FFCV and another loader on two GPUs", _on_gpu(summary) and not lacks_gpus)


def _ffcv_cannot_read_s3(summary: pd.DataFrame) -> Finding:
    cells = summary[(summary.library == "ffcv") & summary.from_s3]
    if (cells.status == "ok").any():
        return FAILS, "FFCV read from S3"
    refused = cells[found(cells, Code.NO_S3)]
    return (HOLDS, f"unsupported: {refused.reason.iloc[0]}") if len(refused) else (UNTESTED, "needs FFCV on S3")


def _deep_lake_barely_slows(summary: pd.DataFrame) -> Finding:
    cells = ok_cells(summary)
    cells = cells[(cells.library == "deeplake") & (cells.bound_unit == "epochs")]
    findings = []
    for _, pair in against_baseline(cells, "storage", "local").iterrows():
        ratio = ratio_interval(pair.totals, pair.base_totals)
        interval = f" (95%: {ratio.low:.2f} to {ratio.high:.2f})" if ratio.low > 0 else ""
        interval += "" if ratio.low > 1.2 or ratio.high <= 1.2 else ", too noisy to be sure of the verdict"
        findings.append((ratio.value <= 1.2, f"{_where(pair)}: {ratio.value:.2f}× the local time{interval}"))
    return _conclude(findings, "needs Deep Lake from a disk and from S3, for whole epochs")


CLAIMS: list[tuple[str, str, Callable[[pd.DataFrame], Finding]]] = [
    (
        "For the most part the libraries differ little",
        "in most settings, three quarters of the loaders are within 0.8 to 1.25 times the median",
        _libraries_differ_little,
    ),
    (
        "On COCO the model dominates",
        "Faster R-CNN on a GPU waits for the median loader less than 10% of the time",
        _model_dominates_detection,
    ),
    (
        "FFCV stands out on several GPUs",
        "in most settings with several GPUs it is shown to be the fastest",
        _ffcv_leads_on_several_gpus,
    ),
    ("FFCV can't read from S3", "its S3 cells are unsupported", _ffcv_cannot_read_s3),
    (
        "Deep Lake over the network takes only 13% longer than from local disk",
        "over most links its total time is at most 1.2 times the local one",
        _deep_lake_barely_slows,
    ),
]
