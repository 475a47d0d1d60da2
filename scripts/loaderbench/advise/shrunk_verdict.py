"""The best of a race's shrunk candidates, and what it gains and costs against the lossless pick."""

import math
from dataclasses import replace

from loaderbench.advise.types import Advice, Gain, LossResult, Pick, Race, Raced, Shrunk
from loaderbench.advise.verdict import costs_of, memory_for_data, pick_of, ruled_out
from loaderbench.host.disk import format_bytes
from loaderbench.report.metrics import Columns
from loaderbench.report.statistics import Outcome, cell_ratio, outcome
from loaderbench.report.verdict import Ranking, is_barred, rank
from loaderbench.schema.serial import from_json

BYTES_PER_FILE = 2048  # half a block of the file system


def rank_shrunk(cells: list[Columns], race: Race) -> Ranking | None:
    """All copies together, as the user takes one. Those that have no room count only if none has."""
    ran = _shrunk(_weighed(cells, race))
    fitting = {index: cell for index, cell in ran.items() if not _lacks_room(cell, race)} or ran
    if not fitting:
        return None
    most = max(costs_of(cell, race).disk_bytes for cell in fitting.values())
    return rank(fitting, "", burden=lambda cell: costs_of(cell, race).disk_bytes / (most + 1))


def add_shrunk(advice: Advice, cells: list[Columns], originals: Ranking | None, race: Race, lost: LossResult) -> None:
    if not (advice.pick and originals):
        return
    if originals.pick.fed:
        copy = {"image": "smaller images", "text": "tokenising beforehand"}.get(race.whole.medium, "a smaller copy")
        advice.not_shrunk = [f"the pick keeps the accelerator fed already, so {copy} would gain nothing"]
        advice.not_shrunk *= bool(race.shrinks or race.not_shrunk)
        return
    out = [each for each in ruled_out(cells) if each.shrink != "none"]
    advice.not_shrunk = [*race.not_shrunk, *(f"{each.loader} on {each.shrink} is out: {each.reason}" for each in out)]
    ran = _shrunk(cells)
    ranking = rank_shrunk(cells, race)
    waiting = [name for name in race.shrinks if all(cell["shrink"] != name for cell in cells)]
    able = (each for each in originals.standings if each.loader not in race.own and not is_barred(cells[each.index]))
    leader = next((each.loader for each in able), None)
    if leader and ranking and not ranking.pick.fed:
        untried = set(race.shrinks) - {*waiting, *(cell["shrink"] for cell in cells if cell["loader"] == leader)}
        waiting += [f"{leader} on {name}" for name in sorted(untried)]
    if waiting:
        why = "there was no time yet for" if advice.first_answer else "the budget didn't allow for"
        advice.not_shrunk.append(f"{why} {', '.join(waiting)}")
    if not ranking:
        return
    cells = _weighed(cells, race)
    for each in ranking.standings:  # against the best of all copies, and not only of its own
        cells[each.index]["verdict"] = each.verdict
    advice.shrunk = _describe(cells, ranking, originals, advice.pick, race, lost)
    advice.shrunk.conclusive &= not (waiting or advice.not_raced)
    for index in sorted(ran.keys() - {each.index for each in ranking.standings}):
        advice.not_shrunk.append(f"{ran[index]['loader']} on {ran[index]['shrink']} {_lacks_room(ran[index], race)}")


def _shrunk(cells: list[Columns]) -> dict[int, Columns]:
    ran = {index: cell for index, cell in enumerate(cells) if cell["status"] == "ok" and not is_barred(cell)}
    return {index: cell for index, cell in ran.items() if cell["shrink"] != "none"}


def _weighed(cells: list[Columns], race: Race) -> list[Columns]:
    """With `--epochs`, shrinking counts as converting does."""
    shrunk = _shrunk(cells)
    return [cell | {"worth": _worth(cell, race)} if index in shrunk else cell for index, cell in enumerate(cells)]


def _worth(cell: Columns, race: Race) -> float:
    per_sample_s = costs_of(cell, race).conversion_s / race.whole.samples / race.epochs if race.epochs else 0
    return 1 / (1 / cell["samples_per_s"] + per_sample_s)


def _lacks_room(cell: Columns, race: Race) -> str:
    costs = costs_of(cell, race)
    if costs.disk_bytes + BYTES_PER_FILE * race.whole.samples > race.free_bytes:
        return f"needs {format_bytes(costs.disk_bytes)}, and this disk has {format_bytes(race.free_bytes)} free"
    if cell["page_cache"] == "in memory" and race.whole.bytes <= memory_for_data(cell) < costs.read_bytes:
        return f"reads {format_bytes(costs.read_bytes)} an epoch, which won't stay in memory as your files do"
    return ""


def _describe(
    cells: list[Columns], ranking: Ranking, originals: Ranking, pick: Pick, race: Race, lost: LossResult
) -> Shrunk:
    cell, lossless = cells[ranking.pick.index], cells[originals.pick.index]
    gain, costs, loss = cell_ratio(cell, lossless), costs_of(cell, race), lost.losses.get(cell["shrink"])
    found, epochs = pick_of(cells, ranking, race, originals), None
    if outcome(gain) == Outcome.FASTER:
        epochs = max(math.ceil((found.conversion_s - pick.conversion_s) / (pick.epoch_s - found.epoch_s)), 1)
    warnings = [f"it {lacking}" for lacking in [_lacks_room(cell, race)] if lacking] + found.warnings
    if not (loss or cell["shrink"] == "tokens"):
        warnings.append(f"what is lost could not be measured: {lost.reason or 'that job did not run'}")
    elif loss and loss.wider_view:
        warnings.append(
            f"your transform cuts crops at the image's own scale, so each now shows {loss.wider_view:.1f}× as wide a "
            "view; the model would learn from other pictures than it is validated on"
        )
    if race.whole.bytes > memory_for_data(cell):
        warnings.append("shrinking was timed on a sample in memory, so it takes longer if the disk can't keep up")
        if cell["cache"] == "cold" and costs.read_bytes <= memory_for_data(cell):
            warnings.append("it was read cold, but unlike your files it fits in memory, so it may gain more")
    against = from_json(Raced, lossless)
    return Shrunk(
        **vars(replace(found, pays_off_after_epochs=epochs, pays_off_against=against, warnings=warnings)),
        gain_over_pick=Gain(*gain),
        verdict_against_pick=outcome(gain),
        shrink_s=costs.shrink_s,
        loss=loss,
        conclusive=ranking.conclusive and outcome(gain) != Outcome.NOT_KNOWN,
        transform=cell["transform"],
    )
