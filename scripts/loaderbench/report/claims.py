"""The paper's claims, each beside what this study measured.

The paper is "An Overview of the Data-Loader Landscape" by Ofeidis et al.; see docs/paper.md. Only cells with its
settings count as evidence.
"""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from loaderbench.report.groups import against_baseline, best_per_loader, ok_cells, scenarios
from loaderbench.report.phrases import describe_scenario
from loaderbench.report.statistics import Outcome, cell_ratio, outcome, ratio_interval
from loaderbench.schema.cell import label_of
from loaderbench.schema.findings import Code
from loaderbench.schema.rows import CellRow
from loaderbench.schema.tables import ClaimRow

HOLDS = "holds"
FAILS = "doesn't hold"
UNTESTABLE = "not testable on this hardware"
UNTESTED = "not tested by this study"

# The claims' thresholds. The `holds_if` of each claim, below, gives them in words.
NEAR_THE_MEDIAN = 1.25  # times, either way
MOST_LOADERS = 0.75
LITTLE_WAITING = 0.1
BARELY_SLOWER = 1.2


class Evidence(NamedTuple):
    """What one setting says about a claim."""

    holds: bool
    cell: CellRow  # any one cell of that setting
    measured: str


class Judgement(NamedTuple):
    verdict: str
    measured: str


@dataclass(frozen=True, kw_only=True)
class Claim:
    text: str
    holds_if: str
    judge: Callable[[list[CellRow]], Judgement]


def claims_table(cells: list[CellRow]) -> list[ClaimRow]:
    as_in_the_paper = [cell for cell in cells if _is_as_in_the_paper(cell)]
    rows = []
    for claim in CLAIMS:
        verdict, measured = claim.judge(as_in_the_paper)
        rows.append(ClaimRow(claim=claim.text, verdict=verdict, measured=measured, holds_if=claim.holds_if))
    return rows


def _is_as_in_the_paper(cell: CellRow) -> bool:
    return (cell.recipe, cell.transform, cell.shrink) == ("default", "paper", "none") and not cell.synthetic_loader


def _describe(evidence: Evidence) -> str:
    setting = describe_scenario(evidence.cell)
    if evidence.cell.synthetic:
        setting += f" [{evidence.cell.synthetic}]"
    return f"{setting}: {evidence.measured}"


def _by_majority(evidence: list[Evidence], if_none: str, testable: bool = True) -> Judgement:
    """Judge that a claim holds if it does in most settings. `if_none` says what a study needs to test it."""
    measured = "; ".join(map(_describe, evidence)) or if_none
    if not testable:
        return Judgement(UNTESTABLE, measured)
    if not evidence:
        return Judgement(UNTESTED, measured)
    holds = sum(setting.holds for setting in evidence) > len(evidence) / 2
    return Judgement(HOLDS if holds else FAILS, measured)


def _steady(cells: list[CellRow]) -> list[CellRow]:
    """Return the cells that count for claims about speed: those that ran long enough for a steady rate."""
    return ok_cells(cell for cell in cells if not cell.has(Code.TOO_SHORT))


def _on_gpu(cells: list[CellRow]) -> bool:
    return all(cell.device == "cuda" for cell in cells)


def _libraries_differ_little(cells: list[CellRow]) -> Judgement:
    plain = [cell for cell in _steady(cells) if cell.is_plain]
    # On a CPU a real model hides every loader, which would make the claim hold for the wrong reason.
    training = [cell for cell in plain if cell.real_model and cell.device == "cuda"]
    loading_only = [cell for cell in plain if not cell.has_consumer]
    evidence = []
    for group in scenarios(training or loading_only):
        rates = [cell.samples_per_s for cell in best_per_loader(group)]
        if len(rates) < 3:
            continue
        middle = median(rates)
        near = sum(1 / NEAR_THE_MEDIAN <= rate / middle <= NEAR_THE_MEDIAN for rate in rates)
        text = f"{near} of {len(rates)} near the median, fastest {max(rates) / min(rates):.1f}× the slowest"
        evidence.append(Evidence(near >= MOST_LOADERS * len(rates), group[0], text))
    return _by_majority(evidence, if_none="needs three loaders in one setting")


def _model_dominates_detection(cells: list[CellRow]) -> Judgement:
    detecting = [cell for cell in _steady(cells) if cell.is_plain and cell.real_model and cell.task == "detection"]
    evidence = []
    for group in scenarios(detecting):
        best = best_per_loader(group)
        stall = median(cell.stall_fraction for cell in best)
        rate = median(cell.samples_per_s for cell in best)
        text = f"{rate:,.1f} samples/s on {group[0].device}, waiting {stall:.0%} of the time"
        evidence.append(Evidence(stall < LITTLE_WAITING, group[0], text))
    return _by_majority(evidence, if_none="needs fasterrcnn on a GPU", testable=_on_gpu(cells))


def _ffcv_leads_on_several_gpus(cells: list[CellRow]) -> Judgement:
    evidence = []
    for group in scenarios(cell for cell in _steady(cells) if cell.ranks > 1):
        best = best_per_loader(group)
        ffcv = next((cell for cell in best if cell.library == "ffcv"), None)
        rival = next((cell for cell in best if cell.library != "ffcv"), None)
        if ffcv and rival:
            ratio = cell_ratio(ffcv, rival)
            text = f"{ratio.value:.2f}× the best other, {label_of(rival.loader)}, on {ffcv.device}"
            evidence.append(Evidence(outcome(ratio) == Outcome.FASTER, ffcv, text))
    lacks_gpus = not evidence and any(cell.has(Code.TOO_FEW_GPUS) for cell in cells)
    testable = _on_gpu(cells) and not lacks_gpus
    return _by_majority(evidence, if_none="needs FFCV and another loader on two GPUs", testable=testable)


def _ffcv_cannot_read_s3(cells: list[CellRow]) -> Judgement:
    on_s3 = [cell for cell in cells if cell.library == "ffcv" and cell.from_s3]
    if any(cell.is_ok for cell in on_s3):
        return Judgement(FAILS, "FFCV read from S3")
    for cell in on_s3:
        if cell.has(Code.NO_S3):
            return Judgement(HOLDS, f"unsupported: {cell.reason}")
    return Judgement(UNTESTED, "needs FFCV on S3")


def _deep_lake_barely_slows(cells: list[CellRow]) -> Judgement:
    whole_epochs = [cell for cell in ok_cells(cells) if cell.library == "deeplake" and cell.bound_unit == "epochs"]
    evidence = []
    for remote, local in against_baseline(whole_epochs, "storage", "local"):
        ratio = ratio_interval(remote.totals, local.totals)
        text = f"{ratio.value:.2f}× the local time"
        if ratio.low > 0:
            text += f" (95%: {ratio.low:.2f} to {ratio.high:.2f})"
        is_sure = ratio.low > BARELY_SLOWER or ratio.high <= BARELY_SLOWER
        if not is_sure:
            text += ", too noisy to be sure of the verdict"
        evidence.append(Evidence(ratio.value <= BARELY_SLOWER, remote, text))
    return _by_majority(evidence, if_none="needs Deep Lake from a disk and from S3, for whole epochs")


CLAIMS = [
    Claim(
        text="For the most part the libraries differ little",
        holds_if="in most settings, three quarters of the loaders are within 0.8 to 1.25 times the median",
        judge=_libraries_differ_little,
    ),
    Claim(
        text="On COCO the model dominates",
        holds_if="Faster R-CNN on a GPU waits for the median loader less than 10% of the time",
        judge=_model_dominates_detection,
    ),
    Claim(
        text="FFCV stands out on several GPUs",
        holds_if="in most settings with several GPUs it is shown to be the fastest",
        judge=_ffcv_leads_on_several_gpus,
    ),
    Claim(
        text="FFCV can't read from S3",
        holds_if="its S3 cells are unsupported",
        judge=_ffcv_cannot_read_s3,
    ),
    Claim(
        text="Deep Lake over the network takes only 13% longer than from local disk",
        holds_if="over most links its total time is at most 1.2 times the local one",
        judge=_deep_lake_barely_slows,
    ),
]
