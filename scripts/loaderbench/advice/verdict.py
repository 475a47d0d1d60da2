"""From a race's cells to the pick, and what it predicts for the whole dataset."""

import math
from dataclasses import dataclass

from loaderbench.advice.types import Advice, Gain, Measured, Out, Pick, Race, Raced, Yours
from loaderbench.model.findings import Code, Finding
from loaderbench.model.serial import from_json
from loaderbench.report.metrics import FED, Columns
from loaderbench.report.statistics import is_tie, ratio_interval

NEAR = 0.9  # of the best. Few repeats can't show a difference, which doesn't make a much slower loader its equal.
FEW = 0.05  # of the sample


@dataclass(kw_only=True, eq=False)
class Finisher(Measured):
    """With the other columns that the verdict needs."""

    rates: list[float]
    stall_fraction: float
    doubts: list[Finding]
    expected: int
    format: str
    conversion_s: float
    store_bytes: float
    converted: dict[str, int]
    unreadable: int
    page_cache: str
    memory_gb: int
    worth: float = 0

    @property
    def busy(self) -> float | None:
        return None if self.consumer == "none" else 1 - self.stall_fraction

    def brief(self) -> Raced:
        return from_json(Raced, vars(self))

    def gain_over(self, other: "Finisher") -> Gain:
        return Gain(*ratio_interval(self.rates, other.rates))

    def ties(self, other: "Finisher") -> bool:
        near = NEAR <= self.worth / other.worth <= 1 / NEAR
        scaled = [[rate * each.worth / each.samples_per_s for rate in each.rates] for each in (self, other)]
        return near and min(self.repeats, other.repeats) > 1 and is_tie(*scaled)


def advise(cells: list[Columns], race: Race, transform: str, not_raced: list[str]) -> Advice:
    ok = [from_json(Finisher, cell) for cell in cells if cell["status"] == "ok"]
    for each in ok:  # from here on, of the whole dataset
        each.conversion_s = race.scaled(each.conversion_s, each.expected, each.format)
        each.store_bytes = race.scaled(each.store_bytes, each.expected, each.format)
        each.worth = race.worth(each.samples_per_s, each.conversion_s)
    ok.sort(key=lambda each: -each.worth)
    out = [from_json(Out, cell) for cell in cells if cell["status"] != "ok"]
    return Advice(_pick(ok, race) if ok else None, race.whole, transform, race.epochs, out, not_raced)


def _pick(ok: list[Finisher], race: Race) -> Pick:
    # The best of many single runs is partly luck, so the pick comes from those that were repeated.
    best = next((each for each in ok if each.repeats > 1 and each.worth >= NEAR * ok[0].worth), ok[0])
    plain = next((each for each in ok if each.is_plain), None)
    equals = [each for each in ok if each is best or each.ties(best)]
    if plain and plain.stall_fraction <= 1 - FED:
        pick, why = plain, "fed"
    else:  # of equals, the one that is the least work to adopt
        pick = min(
            equals,
            key=lambda each: (
                each.loader not in race.own,
                not each.is_plain,
                each.loader != "pytorch",
                each is not best,
            ),
        )
        why = "tie" if pick.is_plain else ""
    unconverted = next((each for each in ok if each.format == "files"), None) if pick.format != "files" else None
    saved_s = unconverted and race.whole.samples * (1 / unconverted.samples_per_s - 1 / pick.samples_per_s)
    own = {each.loader: each for each in reversed(ok) if each.loader in race.own and each.loader != pick.loader}
    return Pick(
        **vars(from_json(Measured, vars(pick))),
        ties=[each.brief() for each in ok if each is not pick and each.ties(pick)],
        keep_plain_pytorch=bool(why),
        why_keep=why,
        plain_samples_per_s=plain.samples_per_s if plain else None,
        gain=pick.gain_over(plain) if plain and pick is not plain else None,
        yours=[Yours(**vars(each.brief()), gain=pick.gain_over(each)) for each in own.values()],
        accelerator_busy=pick.busy,
        plain_accelerator_busy=plain.busy if plain else None,
        epoch_s=race.whole.samples / pick.samples_per_s,
        conversion_s=pick.conversion_s,
        disk_bytes=round(pick.store_bytes),
        sample=pick.expected,
        pays_off_after_epochs=math.ceil(pick.conversion_s / saved_s) if saved_s and saved_s > 0 else None,
        pays_off_against=unconverted.brief() if unconverted else None,
        warnings=_warnings(pick, race),
        raced=[each.brief() for each in ok],
    )


def _warnings(pick: Finisher, race: Race) -> list[str]:
    # On a sample every rate includes epoch restarts, which the method's page explains.
    warnings = [doubt.message for doubt in pick.doubts if doubt.code != Code.EPOCH_RESTARTS]
    if pick.unreadable:
        warnings.append(
            f"{pick.unreadable} image(s) of the sample can't be read; the script names them and leaves them out"
        )
    if (changed := sum(pick.converted.values())) > FEW * pick.expected:
        kinds, encoding = ", ".join(pick.converted), race.whole.encoding.upper()
        warnings.append(
            f"{changed:,} images ({kinds}) were measured as plain RGB {encoding}s, as the script will store them"
        )
    size = max(race.whole.bytes, pick.store_bytes)
    if pick.page_cache == "in memory" and size > 0.8 * pick.memory_gb * 2**30:
        needed = pick.samples_per_s * size / race.whole.samples / 1e6
        warnings.append(
            "the sample fits in memory and the whole dataset won't, so an epoch takes longer "
            f"unless the disk delivers {needed:,.0f} MB/s"
        )
    return warnings
