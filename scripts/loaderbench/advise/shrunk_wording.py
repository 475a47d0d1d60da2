"""The words for the advice on a shrunk or tokenised copy. The terminal and the page lay out these same words."""

from loaderbench.advise.advice import TOKENS, Advice, Loss, Pick, ShrunkPick
from loaderbench.advise.pick_wording import (
    Fact,
    format_epochs,
    format_gain,
    format_speed,
    gain_over_plain,
    known_facts,
    list_candidates,
    name_of,
    name_samples,
)
from loaderbench.host.disk import format_bytes
from loaderbench.report.phrases import format_duration, name_baseline
from loaderbench.report.statistics import Outcome

NO_GAIN: dict[str, str] = {
    Outcome.SLOWER: "it is slower than the pick",
    Outcome.TIE: "it only ties with the pick",
    Outcome.NOT_KNOWN: "it is not shown to be faster than the pick",
}


def headline(shrunk: ShrunkPick, advice: Advice) -> str:
    """Names the best candidate on a copy, and says so if the copy isn't worth making."""
    if shrunk.shrink == TOKENS:
        copy = "Tokenised beforehand, which gives the same batches"
    else:
        copy = f"With shrunk {name_samples(advice.whole)}, whose pixels differ"
    best = "the best" if shrunk.conclusive else "the best guess"
    text = f"{copy}, {best} is {name_of(shrunk)}."
    reason = reason_to_keep_originals(shrunk, advice)
    if reason:
        text += f" Keep the originals: {reason}."
    return text


def reason_to_keep_originals(shrunk: ShrunkPick, advice: Advice) -> str | None:
    if shrunk.verdict_against_pick in NO_GAIN:
        return NO_GAIN[shrunk.verdict_against_pick]
    if _pays_off_too_late(shrunk, advice):
        return "your training ends before the copy has paid off"
    return None


def teaser(shrunk: ShrunkPick, advice: Advice) -> str | None:
    """Says in one sentence what the copy would gain, if it is worth making."""
    if reason_to_keep_originals(shrunk, advice):
        return None
    gain = f"{shrunk.gain_over_pick.value:.2f}× as fast"
    if shrunk.shrink == TOKENS:
        return f"Text that is tokenised beforehand loads {gain}, with the same batches."
    return f"A shrunk copy of your {name_samples(advice.whole)} loads {gain}, but its pixels differ."


def facts(shrunk: ShrunkPick, pick: Pick, advice: Advice) -> list[Fact]:
    """Returns what the copy gains and costs, and what it loses."""
    is_lossy = shrunk.shrink != TOKENS
    rival = "the lossless pick" if is_lossy else "the pick"
    texts = {
        "Speed": format_speed(shrunk, advice.whole),
        "Gain": gain_over_plain(shrunk, f"{name_baseline(advice.transform)} on the originals"),
        "Over pick": format_gain(shrunk.gain_over_pick, rival, pick.rate),
        "Ties with": list_candidates(shrunk.ties),
        "Undecided": list_candidates(shrunk.not_known),
        "Accelerator": None if shrunk.accelerator_busy is None else f"{shrunk.accelerator_busy:.0%} busy",
        "Conversion": _conversion(shrunk, advice),
    }
    if is_lossy:
        texts["Lost"] = _lost(shrunk.loss) if shrunk.loss else "not known"
        texts["PSNR"] = _psnr(shrunk.loss) if shrunk.loss else None
        texts["Accuracy"] = "not measured; train and validate with both before you switch"
    return known_facts(texts)


def not_said_yet(of_shrunk: list[str], of_pick: list[str]) -> list[str]:
    """Returns the remarks about the shrunk pick that were not made about the pick on the originals."""
    return [remark for remark in of_shrunk if remark not in of_pick]


def _conversion(shrunk: ShrunkPick, advice: Advice) -> str:
    making = "tokenising" if shrunk.shrink == TOKENS else "shrinking"
    costs = f"{format_duration(shrunk.conversion_s)} and {format_bytes(shrunk.disk_bytes)}, {making} included"
    if not shrunk.pays_off_after_epochs:
        return f"{costs}; not shown to pay off"
    text = f"{costs}; pays off after {format_epochs(shrunk.pays_off_after_epochs)}"
    if _pays_off_too_late(shrunk, advice):
        text += f", and you train for {advice.epochs}"
    return text


def _pays_off_too_late(shrunk: ShrunkPick, advice: Advice) -> bool:
    if not (advice.epochs and shrunk.pays_off_after_epochs):
        return False
    return shrunk.pays_off_after_epochs > advice.epochs


def _lost(loss: Loss) -> str:
    if loss.unchanged and loss.pixels_kept == 1:
        return f"nothing: no image of the sample is larger than that, and {loss.crops} crops are the same from both"
    text = f"{loss.pixels_kept:.0%} of the pixels are kept"
    if loss.enlarged is not None:
        text += f"; {loss.enlarged:.0%} of the crops are enlarged ({loss.enlarged_before:.0%} from the originals)"
    return text


def _psnr(loss: Loss) -> str | None:
    if loss.unchanged:
        return None
    if loss.psnr_db is None:
        return "not known, as the transform's crops from both can't be compared"
    overall = f"{loss.psnr_db:.0f} dB over {loss.crops} crops through the transform"
    return f"{overall}, and {loss.worst_psnr_db:.0f} dB at worst"
