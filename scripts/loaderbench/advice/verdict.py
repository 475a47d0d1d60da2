"""From a race's cells to the pick, and what it predicts for the whole dataset."""

import math

from loaderbench.advice.race import worth
from loaderbench.records import Json
from loaderbench.report.metrics import FED
from loaderbench.report.statistics import is_tie, ratio_interval

NEAR = 0.9  # of the best. Few repeats can't show a difference, which doesn't make a much slower loader its equal.
FEW = 0.05  # of the sample
IDENTITY = ("loader", "recipe", "workers")


def advise(cells: list[Json], race: Json, left_out: list[str]) -> Json:
    ok = [cell | _predictions(cell, race) for cell in cells if cell["status"] == "ok"]
    ok.sort(key=lambda cell: -cell["worth"])
    out = [{key: cell[key] for key in (*IDENTITY, "status", "reason")} for cell in cells if cell["status"] != "ok"]
    common = {"whole": race["whole"], "epochs": race["epochs"], "out": out, "not_raced": left_out}
    if not ok:
        return {"loader": None, **common}

    # The best of many single runs is partly luck, so the pick comes from those that were repeated.
    repeated = [cell for cell in ok if cell["repeats"] > 1 and cell["worth"] >= NEAR * ok[0]["worth"]]
    best = (repeated or ok)[0]
    plain = next((cell for cell in ok if (cell["loader"], cell["recipe"]) == ("pytorch", "default")), None)
    equals = [cell for cell in ok if cell is best or _ties(cell, best)]
    if plain and plain["stall_fraction"] <= 1 - FED:
        pick, why = plain, "fed"
    elif plain in equals:
        pick, why = plain, "tie"
    else:  # of equals, the one that needs no new library
        pick, why = next((cell for cell in equals if cell["loader"] == "pytorch"), best), ""
    gain = ratio_interval(pick["rates"], plain["rates"]) if plain and pick is not plain else None
    unconverted = next((cell for cell in ok if cell["format"] == "files"), None)
    return {
        **{key: pick[key] for key in (*IDENTITY, "samples_per_s", "ci_low", "ci_high", "repeats", "batch_size")},
        "ties": [_brief(cell) for cell in ok if cell is not pick and _ties(cell, pick)],
        "keep_plain_pytorch": bool(why),
        "why_keep": why,
        "plain_samples_per_s": plain and plain["samples_per_s"],
        "gain": gain._asdict() if gain else None,
        "accelerator_busy": _busy(pick),
        "plain_accelerator_busy": plain and _busy(plain),
        **{key: pick[key] for key in ("consumer", "real_model", "device", "bottleneck", "share_of_ceiling", "storage")},
        **{key: pick[key] for key in ("epoch_s", "conversion_s", "disk_bytes", "peak_memory_mb", "hardware")},
        "sample": pick["expected"],
        "pays_off_after_epochs": _pays_off(pick, unconverted),
        "pays_off_against": _brief(unconverted) if unconverted and pick["format"] != "files" else None,
        "synthetic": pick["synthetic"],
        "warnings": _warnings(pick, race),
        "raced": [_brief(cell) for cell in ok],
        **common,
    }


def _predictions(cell: Json, race: Json) -> Json:
    samples = race["whole"]["samples"]
    converts = cell["format"] != "files"  # the others read the user's folder as it is
    conversion_s = converts * cell["conversion_s"] * samples / cell["expected"]
    return {
        "epoch_s": samples / cell["samples_per_s"],
        "conversion_s": conversion_s,
        "disk_bytes": round(converts * cell["store_bytes"] * samples / cell["expected"]),
        "worth": worth(cell["samples_per_s"], conversion_s, race),
    }


def _ties(cell: Json, other: Json) -> bool:
    near = NEAR <= cell["worth"] / other["worth"] <= 1 / NEAR
    scaled = [[rate * each["worth"] / each["samples_per_s"] for rate in each["rates"]] for each in (cell, other)]
    return near and min(cell["repeats"], other["repeats"]) > 1 and is_tie(*scaled)


def _brief(cell: Json) -> Json:
    return {key: cell[key] for key in (*IDENTITY, "samples_per_s", "ci_low", "ci_high", "repeats")}


def _busy(cell: Json) -> float | None:
    return None if cell["consumer"] == "none" else 1 - cell["stall_fraction"]


def _pays_off(pick: Json, unconverted: Json | None) -> int | None:
    if pick["format"] == "files" or not unconverted or unconverted["epoch_s"] <= pick["epoch_s"]:
        return None
    return math.ceil(pick["conversion_s"] / (unconverted["epoch_s"] - pick["epoch_s"]))


def _warnings(pick: Json, race: Json) -> list[str]:
    # On a sample every rate includes epoch restarts, which the method's page explains.
    warnings = [warning for warning in pick["warnings"].split("; ") if warning and "epoch restarts" not in warning]
    if unreadable := pick["tally"].get("left out: unreadable"):
        warnings.append(f"{unreadable} image(s) of the sample can't be read; the script will stop at them")
    changed = {what: count for what, count in pick["tally"].items() if "converted" in what and "extension" not in what}
    if sum(changed.values()) > FEW * pick["expected"]:
        kinds = ", ".join(what.removeprefix("converted: ") for what in changed)
        encoding = race["whole"]["encoding"].upper()
        warnings.append(f"{sum(changed.values()):,} images ({kinds}) were measured as plain RGB {encoding}s")
    size = max(race["whole"]["bytes"], pick["disk_bytes"])
    if pick["page_cache"] == "in memory" and size > 0.8 * pick["memory_gb"] * 2**30:
        needed = pick["samples_per_s"] * size / race["whole"]["samples"] / 1e6
        warnings.append(
            "the sample fits in memory and the whole dataset won't, so an epoch takes longer "
            f"unless the disk delivers {needed:,.0f} MB/s"
        )
    return warnings
