"""The verdict in words: the lines with which a study ends in the terminal, and those with which its page opens."""

from collections import Counter

from loaderbench.report.caveats import Caveat
from loaderbench.report.groups import sharing
from loaderbench.report.phrases import (
    format_duration,
    format_efficiency,
    format_interval,
    format_loading_gain,
    format_rate,
    format_ratio,
    format_tuning,
    join_present,
    name_baseline,
    name_rate_of,
)
from loaderbench.report.resuming import resume_lines
from loaderbench.report.statistics import Outcome, cell_ratio, rate_in_units
from loaderbench.report.verdict import BEST, Ranking, Standing, Verdict
from loaderbench.schema.cell import format_workers
from loaderbench.schema.rows import CellRow
from loaderbench.schema.tables import CalibrationRow

MOST_PROBLEMS = 20
MOST_NAMED = 4
REMARKS = {
    BEST: "",
    Outcome.TIE: "ties with the first",
    Outcome.SLOWER: "slower",
    Outcome.NOT_KNOWN: "not known to be slower",
}
WITH_LOADING_NODES = {  # by bottleneck
    "CPU": "the loading nodes' CPU",
    "delivery": "the network, the storage or the ranks' node, as the loading nodes' workers are often idle",
}


def conclusion(verdict: Verdict, cells: list[CellRow]) -> str:
    """Return the text of ranking.txt, which the terminal shows at a study's end."""
    lines = [caveat.text for caveat in verdict.caveats if not caveat.cells]
    for ranking in verdict.rankings:
        if ranking.headline:
            lines += [*_table(ranking, cells), decision(ranking), ""]
    lines += resume_lines(cells)
    lines += [f"Warning: {warning(caveat, cells)}" for caveat in verdict.caveats if caveat.cells]
    lines.append(f"Cells: {counts(cells)}")
    lines += _problems(cells)
    return "\n".join(lines) + "\n"


def calibration_lines(checks: list[CalibrationRow]) -> str:
    missed = [check for check in checks if not check.met]
    lines = [f"Calibration: {len(checks) - len(missed)} of {len(checks)} checks met"]
    lines += [f"  missed: {check.check}, {check.case}: {check.measured}" for check in missed]
    return "\n".join(lines) + "\n"


def counts(cells: list[CellRow]) -> str:
    """Return how many cells have each status, such as "7 ok, 1 failed"."""
    return ", ".join(f"{count} {status}" for status, count in Counter(cell.status for cell in cells).most_common())


def warning(caveat: Caveat, cells: list[CellRow]) -> str:
    """Return a caveat's text, with the cells that it applies to."""
    if len(caveat.cells) == sum(cell.is_ok for cell in cells):
        return f"{caveat.text} (every cell)."
    labels = _listed([cells[index].label for index in caveat.cells])
    return f"{caveat.text} ({len(caveat.cells)} cell(s) of {labels})."


def setting(ranking: Ranking) -> str:
    return f"{ranking.setting} ({ranking.labels})" if ranking.labels else ranking.setting


def remarks(standing: Standing) -> str:
    """Return whether a cell keeps the accelerator busy, and how it compares with the first, in words."""
    return join_present(["keeps the accelerator busy" if standing.fed else "", REMARKS[standing.verdict]])


def decision(ranking: Ranking) -> str:
    """Return the pick and its reason, and what is still in doubt."""
    pick = name_in(ranking, ranking.pick)
    if ranking.why == "alone":
        return f"Only {pick} was measured."
    if ranking.conclusive:
        return f"Use {pick}: {_reason(ranking)}."
    rivals = [name_in(ranking, standing) for standing in _others(ranking) if standing.open]
    doubt = f"{_listed(rivals, 'or')} would be the better choice" if rivals else "that holds in more runs"
    guess = f"The best guess is {pick}: {_reason(ranking)}."
    return f"{guess} It is not known whether {doubt}; set `precision` to measure for longer."


def _others(ranking: Ranking) -> list[Standing]:
    return [standing for standing in ranking.standings if standing is not ranking.pick]


def _reason(ranking: Ranking) -> str:
    if ranking.why == "fed":
        if any(standing.fed for standing in _others(ranking)):
            return "it keeps the accelerator busy, and is the least change that does"
        return "it keeps the accelerator busy"
    if ranking.why == "tie":
        return f"it ties with the fastest, {name_in(ranking, ranking.standings[0])}, and is the least change that does"
    if ranking.why == "fewer workers":
        return "more workers were not shown to be clearly faster"
    if ranking.why == "resumes":
        return "it is the fastest of those that resume exactly"
    if ranking.why == "accurate":
        return "it is the fastest of those that reached the target accuracy"
    if ranking.conclusive and any(standing.verdict == Outcome.NOT_KNOWN for standing in ranking.standings):
        return "nothing else can be over 10% faster"
    ties = [name_in(ranking, standing) for standing in ranking.standings if standing.verdict == Outcome.TIE]
    if ties:
        return f"it is the fastest, and no more of a change than those that tie with it ({_listed(ties)})"
    return "it is the fastest" if ranking.conclusive else "it was the fastest"


def details(ranking: Ranking, cells: list[CellRow]) -> str:
    """Return two sentences about the pick: its rate and gain, and what holds it back."""
    pick = cells[ranking.pick.index]
    rate = rate_in_units(pick)
    text = f"It delivers {format_rate(rate.value)} {name_rate_of(pick)} ({format_interval(rate.low, rate.high)})"
    gain = _gain(ranking, cells)
    if gain:
        text += f", which is {gain}"
    bottleneck = "storage" if pick.bottleneck == "storage" else f"the {pick.bottleneck}"
    if pick.loading_nodes:
        bottleneck = WITH_LOADING_NODES.get(pick.bottleneck, bottleneck)
    text += f". Its bottleneck is {bottleneck}"
    if pick.share_of_ceiling > 0:
        text += f", and it reaches {pick.share_of_ceiling:.0%} of this machine's ceiling"
    return text + "."


def _gain(ranking: Ranking, cells: list[CellRow]) -> str | None:
    """Return the pick's gain in words: over its reference if that has another `shrink`, else over default PyTorch.

    With loading nodes it is the gain over loading without them.
    """
    pick = cells[ranking.pick.index]
    if pick.loading_gain > 0:
        return format_loading_gain(pick)
    if pick.reference_shrink != pick.shrink:
        ratio = format_ratio(pick.relative, pick.relative_low, pick.relative_high)
        return f"{ratio} {pick.reference}" if ratio else None
    ranked = (cells[standing.index] for standing in ranking.standings)
    plain = next((cell for cell in ranked if cell.loader == "pytorch" and cell.recipe == "default"), None)
    if plain is None or plain is pick:
        return None
    text = f"{format_ratio(*cell_ratio(pick, plain))} {name_baseline(pick.transform)}"
    if plain.workers != pick.workers or plain.batch_size != pick.batch_size:
        text += f" at its best ({format_tuning(plain.workers, plain.batch_size)})"
    return text


def name_in(ranking: Ranking, standing: Standing) -> str:
    """Return a cell's name, with those of its settings that vary within the ranking."""
    name = standing.label
    if any(other.workers != standing.workers for other in ranking.standings):
        name += f" with {format_workers(standing.workers)}"
    if any(other.batch_size != standing.batch_size for other in ranking.standings):
        name += f" at batch {standing.batch_size}"
    return name


def references_of(standings: list[Standing]) -> str:
    """Return what these cells' ratios are taken against, in words."""
    references = [standing.reference for standing in standings if standing.reference]
    text = _listed(references or ["the reference"], "or")
    settings_vary = len({(standing.workers, standing.batch_size) for standing in standings}) > 1
    names_its_workers = any("," in reference for reference in references)
    if settings_vary and not names_its_workers:
        text += " at the same settings"
    return text


def _listed(names: list[str], conjunction: str = "and") -> str:
    """Return the distinct names as "a, b and c", cut short if there are many."""
    names = list(dict.fromkeys(names))
    if len(names) > MOST_NAMED:
        named = names[: MOST_NAMED - 1]
        names = [*named, f"{len(names) - len(named)} others"]
    return join_present([", ".join(names[:-1]), names[-1]], f" {conjunction} ")


def _table(ranking: Ranking, cells: list[CellRow]) -> list[str]:
    shown = [standing for standing in ranking.standings if standing.shown]
    rows = [["", name_rate_of(cells[ranking.pick.index]), "(95%)", f"÷ {references_of(shown)} (95%)", ""]]
    rows += [_table_row(standing, cells[standing.index]) for standing in shown]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"{setting(ranking)}, on {ranking.hardware}"]
    for label, rate, interval, ratio, notes in rows:
        line = f"  {label:{widths[0]}}  {rate:>{widths[1]}} {interval:{widths[2]}}  {ratio:{widths[3]}}  {notes}"
        lines.append(line.rstrip())
    return lines


def _table_row(standing: Standing, cell: CellRow) -> list[str]:
    notes = [format_tuning(cell.workers, cell.batch_size)]
    if cell.time_to_accuracy_s > 0:
        notes.append(f"accurate after {format_duration(cell.time_to_accuracy_s)}")
    if cell.efficiency > 0:
        notes.append(format_efficiency(cell))
    if cell.loading_gain > 0:
        notes.append(format_loading_gain(cell))
    if cell.padding_share:
        notes.append(f"{cell.padding_share:.0%} padding")
    notes.append(remarks(standing))
    rate = rate_in_units(cell)
    interval = format_interval(rate.low, rate.high).removeprefix("95%: ")
    ratio = format_ratio(cell.relative, cell.relative_low, cell.relative_high)
    return [cell.label, format_rate(rate.value), f"({interval})", ratio, join_present(notes)]


def _problems(cells: list[CellRow]) -> list[str]:
    """Return an entry for each group of cells that failed, or were invalid, for one reason."""
    entries = []
    bad_cells = [cell for cell in cells if cell.status in ("failed", "invalid")]
    for group in sharing(bad_cells, ["status", "label", "dataset", "reason"]):
        cell = group[0]
        entry = f"{cell.status.upper()}: {cell.label} on {cell.dataset}, {len(group)} cell(s): {cell.reason}"
        if cell.log:
            entry += f"\n  log: {cell.log}"
        entries.append(entry)
    if len(entries) > MOST_PROBLEMS:
        return [*entries[:MOST_PROBLEMS], f"and {len(entries) - MOST_PROBLEMS} more in summary.csv"]
    return entries
