"""From a race's verdict to the advice: what the pick means for the whole dataset."""

import math
from typing import NamedTuple

from loaderbench.advise.types import Advice, Ending, Gain, Measured, Out, Pick, Race, Raced, Yours
from loaderbench.host.disk import format_bytes
from loaderbench.report.caveats import TEXTS
from loaderbench.report.metrics import Columns
from loaderbench.report.resuming import found
from loaderbench.report.statistics import Outcome, cell_ratio
from loaderbench.report.verdict import Ranking, against, is_barred
from loaderbench.schema.findings import Code
from loaderbench.schema.jobs import AS_IS
from loaderbench.schema.serial import from_json
from loaderbench.timing.page_cache import FITS
from loaderkit.dataset.left_out import is_a_trace
from loaderkit.media.traits import TRAITS

CONVERSION = ("conversion_s", "store_bytes")
FEW = 0.05  # of the sample
SHORTEST_BUDGET_S = 90  # a budget in which the baseline usually gets a rate


class Costs(NamedTuple):
    """Of a candidate, for the whole dataset."""

    conversion_s: float  # shrinking included
    shrink_s: float
    disk_bytes: float
    read_bytes: float  # in an epoch


def advise(cells: list[Columns], ranking: Ranking | None, race: Race, transform: str, ending: Ending) -> Advice:
    """On the originals, which `ranking` is of."""
    out = [each for each in ruled_out(cells) if each.shrink == "none"]
    waiting = bool(ending.not_raced or ending.unfinished)
    conclusive, budget_s = bool(ranking and ranking.conclusive and not waiting), None
    # No budget helps if every loader is out, if the runs can get no longer, or if the sample is too small.
    if waiting or (not conclusive and ending.seconds_to_settle and not race.is_at_its_longest):
        needed_s = max(race.budget_s + 1.25 * ending.seconds_to_settle, (1.5 if ranking else 3) * race.budget_s)
        budget_s = 60 * math.ceil(max(needed_s, SHORTEST_BUDGET_S) / 60)
    return Advice(
        pick=pick_of(cells, ranking, race) if ranking else None,
        whole=race.whole,
        transform=transform,
        epochs=race.epochs,
        out=out,
        not_raced=ending.not_raced,
        conclusive=conclusive,
        budget_to_settle_s=budget_s,
        first_answer=ending.pausing,
        envs_s=ending.envs_s,
        resumable=race.resumable,
    )


def ruled_out(cells: list[Columns]) -> list[Out]:
    out = [from_json(Out, cell) for cell in cells if cell["status"] not in ("ok", "pending")]
    for cell in (cell for cell in cells if is_barred(cell) and cell.get("resume_job")):
        out.append(from_json(Out, cell | {"status": "not resumable", "reason": f"resuming is {found(cell)}"}))
    return out


def costs_of(cell: Columns, race: Race) -> Costs:
    scale = race.whole.samples / cell["expected"]
    seconds, stored = (cell[name] * scale * cell["converts"] for name in CONVERSION)
    # Shards and buckets are unpacked to loose files first, which stay. So does a shrunk copy.
    unpacked = race.whole.bytes * (cell["unpacked"] and (cell["format"], cell["shrink"]) != ("files", "none"))
    if cell["format"] == AS_IS:
        return Costs(0, 0, cell["converted_bytes"] * scale, race.whole.bytes)
    if cell["shrink"] == "none":
        return Costs(seconds, 0, unpacked + stored, max(race.whole.bytes, stored))
    shrink_s, copy = (cell[name] * scale for name in ("shrink_s", "shrunk_bytes"))
    return Costs(shrink_s + seconds, shrink_s, unpacked + copy + stored, stored or copy)


def memory_for_data(cell: Columns) -> float:
    return FITS * cell["memory_gb"] * 2**30


def pick_of(cells: list[Columns], ranking: Ranking, race: Race, originals: Ranking | None = None) -> Pick:
    """Gains are over the cells of `originals`, if that is another ranking."""
    raced, pick = [cells[each.index] for each in ranking.standings], cells[ranking.pick.index]
    ok = [each for each in raced if not is_barred(each)]
    rivals, costs = [cells[each.index] for each in (originals or ranking).standings], costs_of(pick, race)
    plain = next((each for each in rivals if each["loader"] == "pytorch" and not each["changed_settings"]), None)
    keep = _brief(pick).is_plain and not pick["converts"]
    conversion_s, disk_bytes = costs.conversion_s, costs.disk_bytes
    unconverted = next((each for each in ok if not each["converts"]), None) if conversion_s else None
    saved_s = unconverted and race.whole.samples * (1 / unconverted["samples_per_s"] - 1 / pick["samples_per_s"])
    own = {each["loader"]: each for each in reversed(rivals) if each["own"] and each["loader"] != pick["loader"]}
    in_doubt = [cells[each.index] for each in ranking.standings if each.open and each is not ranking.pick]
    ties = [each for each in ok if each is not pick and against(each, pick) == Outcome.TIE]
    return Pick(
        **vars(from_json(Measured, pick)),
        why=ranking.why,
        ties=[_brief(each) for each in ties],
        not_known=[_brief(each) for each in in_doubt if not any(each is tie for tie in ties)],
        keep_plain_pytorch=keep,
        why_keep=("fed" if ranking.why == "fed" else "tie") if keep else "",
        plain_samples_per_s=plain["samples_per_s"] if plain else None,
        gain=Gain(*cell_ratio(pick, plain)) if plain and pick is not plain else None,
        yours=[Yours(**vars(_brief(each)), gain=Gain(*cell_ratio(pick, each))) for each in own.values()],
        accelerator_busy=_busy(pick),
        plain_accelerator_busy=_busy(plain) if plain else None,
        epoch_s=race.whole.samples / pick["samples_per_s"],
        conversion_s=conversion_s,
        disk_bytes=round(disk_bytes),
        sample=pick["expected"],
        pays_off_after_epochs=math.ceil(conversion_s / saved_s) if saved_s and saved_s > 0 else None,
        pays_off_against=_brief(unconverted) if unconverted else None,
        warnings=_warnings(pick, costs.read_bytes, race)
        + _of_the_disk(costs, race) * (not originals)
        + _of_the_sample(ranking),
        raced=[_brief(each) for each in raced],
    )


def _brief(cell: Columns) -> Raced:
    return from_json(Raced, cell)


def _busy(cell: Columns) -> float | None:
    return None if cell["consumer"] == "none" else 1 - cell["stall_fraction"]


def _of_the_disk(costs: Costs, race: Race) -> list[str]:
    if costs.disk_bytes <= race.free_bytes:
        return []
    return [
        f"converting needs {format_bytes(costs.disk_bytes)}, and this disk has {format_bytes(race.free_bytes)} free"
    ]


def _of_the_sample(ranking: Ranking) -> list[str]:
    names = ", ".join(dict.fromkeys(each.label for each in ranking.standings if each.open and each.needs_larger_sample))
    return [f"{names} may do better than so small a sample shows; a larger --samples would tell"] * bool(names)


def _warnings(pick: Columns, size: float, race: Race) -> list[str]:
    codes = pick["codes"].split()
    warnings = [text for code, text in TEXTS.items() if code in codes and code != Code.EPOCH_RESTARTS]
    if Code.EPOCH_RESTARTS in codes:
        warnings.append(
            "the sample is too small to tell its steady rate from the start of an epoch, so your epoch may be "
            "shorter than predicted; a larger --samples would tell"
        )
    noun = TRAITS[race.whole.medium].noun
    if unreadable := pick["unreadable"]:
        if is_a_trace(unreadable, unreadable + pick["expected"]):
            effect = "names them and leaves them out"
        else:
            effect = "stops at so many, unless you give make_loader a `max_unreadable`"
        warnings.append(f"{unreadable} {noun}(s) of the sample can't be read; the script {effect}")
    warnings += pick["data_warnings"]
    if "tokenizers=0." in pick.get("versions", "") and pick["shrink"] == "none" and pick["bottleneck"] == "CPU":
        warnings.append("if you can do without transformers, --with tokenizers==1.0.1 is likely to be much faster")
    if race.whole.counted == "at least":
        warnings.append(
            "the bucket was listed only in part, so an epoch and a conversion may take much longer than this"
        )
    if (changed := sum(pick["converted"].values())) > FEW * pick["expected"]:
        kinds = ", ".join(pick["converted"])
        form = "plain RGB PNGs" if race.whole.medium == "image" else "converted copies"
        warnings.append(f"{changed:,} {noun}s ({kinds}) were measured as {form}, as the script will store them")
    if pick["page_cache"] == "in memory" and size > memory_for_data(pick):
        needed = pick["samples_per_s"] * size / race.whole.samples / 1e6
        warnings.append(
            "the sample fits in memory and the whole dataset won't, so an epoch takes longer "
            f"unless the disk delivers {needed:,.0f} MB/s; --cache cold measures that"
        )
    return warnings
