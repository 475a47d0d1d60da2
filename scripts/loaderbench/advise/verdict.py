"""From a ranking to its pick: the chosen candidate, its rivals, and what it means for the whole dataset."""

import math
from dataclasses import fields
from typing import Any

from loaderbench.advise.advice import Gain, Measured, Pick, Raced, RuledOut, UsersLoader
from loaderbench.advise.caveats import warnings_for
from loaderbench.advise.changes import changes_of, seed_limits_of
from loaderbench.advise.costs import costs_of, sample_size
from loaderbench.advise.race_types import Race
from loaderbench.report.statistics import Outcome, cell_ratio
from loaderbench.report.verdict import Ranking, against, is_barred
from loaderbench.schema.cell import OUR_LOADER
from loaderbench.schema.rows import CellRow


def pick_of(cells: list[CellRow], ranking: Ranking, race: Race, originals: Ranking) -> Pick:
    """Describes the pick of `ranking`. Its gains are over the cells of `originals`, which may be the same ranking."""
    chosen = cells[ranking.pick.index]
    assert chosen.audited, "the race audits a pick before it concludes"
    ranked = [cells[standing.index] for standing in ranking.standings]
    eligible = [cell for cell in ranked if not is_barred(cell)]
    ties = [cell for cell in eligible if cell is not chosen and against(cell, chosen) == Outcome.TIE]
    in_doubt = [cells[standing.index] for standing in ranking.standings if standing.open]
    undecided = [cell for cell in in_doubt if cell is not chosen and cell not in ties]

    on_originals = [cells[standing.index] for standing in originals.standings]
    baseline = next((cell for cell in on_originals if cell.loader == "pytorch" and not cell.changed_settings), None)
    keep_plain = raced(chosen).is_plain and not chosen.converts
    why_keep = "fed" if ranking.why == "fed" else "tie"

    costs = costs_of(chosen, race.whole)
    unconverted = next((cell for cell in eligible if not cell.converts), None) if costs.conversion_s else None
    pays_off_after = None
    if unconverted:
        saved_s = race.whole.samples * (1 / unconverted.samples_per_s - 1 / chosen.samples_per_s)  # in each epoch
        pays_off_after = math.ceil(costs.conversion_s / saved_s) if saved_s > 0 else None

    return Pick(
        **_fields_of(chosen, Measured),
        why=ranking.why,
        ties=[raced(cell) for cell in ties],
        not_known=[raced(cell) for cell in undecided],
        keep_plain_pytorch=keep_plain,
        why_keep=why_keep if keep_plain else "",
        changes=changes_of(chosen, baseline, race.whole.medium),
        limits=seed_limits_of(chosen, race.whole.medium),
        plain_samples_per_s=baseline.samples_per_s if baseline else None,
        gain=gain_of(chosen, baseline) if baseline and baseline is not chosen else None,
        yours=_users_loaders(on_originals, chosen),
        accelerator_busy=_accelerator_busy(chosen),
        plain_accelerator_busy=_accelerator_busy(baseline) if baseline else None,
        epoch_s=race.whole.samples / chosen.samples_per_s,
        conversion_s=costs.conversion_s,
        disk_bytes=round(costs.disk_bytes),
        sample=sample_size(chosen),
        pays_off_after_epochs=pays_off_after,
        pays_off_against=raced(unconverted) if unconverted else None,
        warnings=warnings_for(chosen, ranking, costs, race.whole),
        raced=[raced(cell) for cell in ranked],
    )


def ruled_out(cells: list[CellRow]) -> list[RuledOut]:
    """Returns the candidates that couldn't run or failed, and then those that were seen not to resume exactly."""
    out = [_ruled_out(cell, cell.status, cell.reason) for cell in cells if cell.status not in ("ok", "pending")]
    for cell in cells:
        if is_barred(cell) and cell.resuming:
            out.append(_ruled_out(cell, "not resumable", f"resuming is {cell.resuming.describe()}"))
    return out


def raced(cell: CellRow) -> Raced:
    return Raced(**_fields_of(cell, Raced))


def gain_of(cell: CellRow, rival: CellRow) -> Gain:
    ratio = cell_ratio(cell, rival)
    return Gain(ratio.value, ratio.low, ratio.high)


def _fields_of(cell: CellRow, kind: type[Raced]) -> dict[str, Any]:
    """Returns the fields of that dataclass, from the cell's columns of the same names."""
    columns = cell.columns()
    values = {field.name: columns[field.name] for field in fields(kind) if field.name in columns}
    return values | {"eligible": not is_barred(cell), "ours": cell.loader == OUR_LOADER, "audited": cell.audited}


def _ruled_out(cell: CellRow, status: str, reason: str) -> RuledOut:
    return RuledOut(
        loader=cell.loader,
        recipe=cell.recipe,
        workers=cell.workers,
        shrink=cell.shrink,
        status=status,
        reason=reason,
        log=cell.log or None,
    )


def _users_loaders(ranked: list[CellRow], chosen: CellRow) -> list[UsersLoader]:
    """Returns the best cell of each of the user's own adapters, except the one that was picked."""
    best: dict[str, CellRow] = {}
    for cell in ranked:
        if cell.own and cell.loader != chosen.loader:
            best.setdefault(cell.loader, cell)
    return [UsersLoader(**_fields_of(cell, Raced), gain=gain_of(chosen, cell)) for cell in best.values()]


def _accelerator_busy(cell: CellRow) -> float | None:
    return 1 - cell.stall_fraction if cell.has_consumer else None
