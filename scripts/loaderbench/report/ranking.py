"""The verdict in words: the lines with which a study ends in the terminal, and those with which its report opens."""

from collections import Counter, defaultdict

import pandas as pd

from loaderbench.report.caveats import Caveat
from loaderbench.report.metrics import Columns
from loaderbench.report.phrases import (
    format_duration,
    format_efficiency,
    format_interval,
    format_rate,
    format_ratio,
    format_tuning,
    name_baseline,
    name_rate_of,
)
from loaderbench.report.resuming import resume_lines
from loaderbench.report.statistics import Outcome, cell_ratio
from loaderbench.report.verdict import BEST, Ranking, Standing, Verdict
from loaderbench.schema.cell import format_workers

MOST_PROBLEMS = 20
MOST_NAMED = 4
REMARKS = {
    BEST: "",
    Outcome.TIE: "ties with the first",
    Outcome.SLOWER: "slower",
    Outcome.NOT_KNOWN: "not known to be slower",
}


def conclusion(verdict: Verdict, cells: list[Columns]) -> str:
    lines = [caveat.text for caveat in verdict.caveats if not caveat.cells]
    for ranking in (each for each in verdict.rankings if each.headline):
        lines += [*_table(ranking, cells), decision(ranking), ""]
    lines += resume_lines(cells)
    lines += [f"Warning: {warning(caveat, cells)}" for caveat in verdict.caveats if caveat.cells]
    return "\n".join([*lines, f"Cells: {counts(cells)}", *_problems(cells)]) + "\n"


def calibration_lines(checks: pd.DataFrame) -> str:
    missed = [f"  missed: {row.check}, {row.case}: {row.measured}\n" for row in checks[~checks.met].itertuples()]
    return "".join([f"Calibration: {checks.met.sum()} of {len(checks)} checks met\n", *missed])


def counts(cells: list[Columns]) -> str:
    return ", ".join(f"{count} {status}" for status, count in Counter(cell["status"] for cell in cells).most_common())


def warning(caveat: Caveat, cells: list[Columns]) -> str:
    everyone = len(caveat.cells) == sum(cell["status"] == "ok" for cell in cells)
    labels = _listed([cells[index]["label"] for index in caveat.cells])
    return f"{caveat.text} ({'every cell' if everyone else f'{len(caveat.cells)} cell(s) of {labels}'})."


def setting(ranking: Ranking) -> str:
    return ranking.setting + (f" ({ranking.labels})" if ranking.labels else "")


def decision(ranking: Ranking) -> str:
    """The pick and its reason."""
    pick, best = ranking.pick, ranking.standings[0]
    if ranking.why == "alone":
        return f"Only {name_in(ranking, pick)} was measured."
    if ranking.why == "fed":
        others = any(each.fed and each is not pick for each in ranking.standings)
        reason = "it keeps the accelerator fed" + ", and is the least change that does" * others
    elif ranking.why == "tie":
        reason = f"it ties with the fastest, {name_in(ranking, best)}, and is the least change that does"
    elif ranking.why == "resumes":
        reason = "it is the fastest of those that resume exactly"
    elif ranking.why == "accurate":
        reason = "it is the fastest of those that reached the target accuracy"
    elif ranking.conclusive and any(each.verdict == Outcome.NOT_KNOWN for each in ranking.standings):
        reason = "nothing else can be over 10% faster"
    elif ties := [name_in(ranking, each) for each in ranking.standings if each.verdict == Outcome.TIE]:
        reason = f"it is the fastest, and no more of a change than those that tie with it ({_listed(ties)})"
    else:
        reason = "it is the fastest" if ranking.conclusive else "it was the fastest"
    if ranking.conclusive:
        return f"Use {name_in(ranking, pick)}: {reason}."
    rivals = [name_in(ranking, each) for each in ranking.standings if each.open and each is not pick]
    doubt = (
        f"whether {_listed(rivals, 'or')} would be the better choice" if rivals else "whether that holds in more runs"
    )
    return f"The best guess is {name_in(ranking, pick)}: {reason}. It is not known {doubt}; `precision` measures on."


def details(ranking: Ranking, cells: list[Columns]) -> str:
    """Of the pick."""
    pick = cells[ranking.pick.index]
    spread = format_interval(*(pick[end] * pick["units_per_sample"] for end in ("ci_low", "ci_high")))
    text = f"It delivers {format_rate(pick['units_per_s'])} {name_rate_of(pick)} ({spread})"
    plain = next((each for each in ranking.standings if (each.loader, each.recipe) == ("pytorch", "default")), None)
    if pick.get("reference_shrink", pick["shrink"]) != pick["shrink"]:
        ratio = format_ratio(ranking.pick.relative, ranking.pick.relative_low, ranking.pick.relative_high)
        text += f", which is {ratio} {pick['reference']}" * bool(ratio)
    elif plain and plain is not ranking.pick:
        text += f", which is {format_ratio(*cell_ratio(pick, cells[plain.index]))} {name_baseline(pick['transform'])}"
        if (plain.workers, plain.batch_size) != (ranking.pick.workers, ranking.pick.batch_size):
            text += f" at its best ({format_tuning(plain.workers, plain.batch_size)})"
    text += f". Its bottleneck is {'' if pick['bottleneck'] == 'storage' else 'the '}{pick['bottleneck']}"
    share = pick["share_of_ceiling"]
    return text + (f", and it reaches {share:.0%} of this machine's ceiling." if share > 0 else ".")


def name_in(ranking: Ranking, standing: Standing) -> str:
    """With the settings that the ranking has several of."""
    name = standing.label
    if len({each.workers for each in ranking.standings}) > 1:
        name += f" with {format_workers(standing.workers)}"
    return name + (
        f" at batch {standing.batch_size}" if len({each.batch_size for each in ranking.standings}) > 1 else ""
    )


def references_of(standings: list[Standing]) -> str:
    """What their ratios are over."""
    names = _listed([each.reference for each in standings if each.reference] or ["the reference"], "or")
    mixed = len({(each.workers, each.batch_size) for each in standings}) > 1
    return names + " at the same settings" * (mixed and not any("," in each.reference for each in standings))


def _listed(names: list[str], last: str = "and") -> str:
    names = list(dict.fromkeys(names))
    names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} others"] if len(names) > MOST_NAMED else names
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _table(ranking: Ranking, cells: list[Columns]) -> list[str]:
    shown = [each for each in ranking.standings if each.shown]
    rows = [["", name_rate_of(cells[ranking.pick.index]), "(95%)", f"÷ {references_of(shown)} (95%)", ""]]
    for each in shown:
        cell, remarks = cells[each.index], [format_tuning(each.workers, each.batch_size)]
        if cell.get("time_to_accuracy_s", 0) > 0:
            remarks.append(f"accurate after {format_duration(cell['time_to_accuracy_s'])}")
        if cell.get("efficiency", 0) > 0:
            remarks.append(format_efficiency(cell["efficiency"], cell["efficiency_low"], cell["efficiency_high"]))
        if cell.get("padding_share"):
            remarks.append(f"{cell['padding_share']:.0%} padding")
        remarks += filter(None, ["fed" * each.fed, REMARKS[each.verdict]])
        rate, *ends = (value * cell["units_per_sample"] for value in (each.samples_per_s, each.ci_low, each.ci_high))
        spread = f"({format_interval(*ends).removeprefix('95%: ')})"
        ratio = format_ratio(each.relative, each.relative_low, each.relative_high)
        rows.append([each.label, format_rate(rate), spread, ratio, ", ".join(remarks)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (f"  {a:{widths[0]}}  {b:>{widths[1]}} {c:{widths[2]}}  {d:{widths[3]}}  {e}" for a, b, c, d, e in rows)
    return [f"{setting(ranking)}, on {ranking.hardware}", *map(str.rstrip, lines)]


def _problems(cells: list[Columns]) -> list[str]:
    groups = defaultdict[tuple[str, ...], list[Columns]](list)
    for cell in (cell for cell in cells if cell["status"] in ("failed", "invalid")):
        groups[cell["status"], cell["label"], cell["dataset"], cell["reason"]].append(cell)
    lines = []
    for (status, loader, dataset, reason), group in groups.items():
        log = f"\n  log: {group[0]['log']}" if group[0]["log"] else ""
        lines.append(f"{status.upper()}: {loader} on {dataset}, {len(group)} cell(s): {reason}{log}")
    more = len(lines) - MOST_PROBLEMS
    return lines[:MOST_PROBLEMS] + ([f"and {more} more in summary.csv"] if more > 0 else [])
