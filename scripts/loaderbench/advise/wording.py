"""The advice, in plain words."""

from loaderbench.advise.types import Advice, Entrant, Gain, Loss, Pick, Raced, Shrunk, WholeFacts
from loaderbench.host.disk import format_bytes
from loaderbench.report.phrases import format_duration, format_interval, format_rate, name_baseline
from loaderbench.report.statistics import Outcome
from loaderbench.schema.cell import format_workers
from loaderkit.media.traits import TRAITS
from loaderkit.parallel import is_large

BOTTLENECKS = {"CPU": "the CPU", "storage": "storage", "consumer": "the model's step, not the loader"}
MOST_NAMED = 2
WHY = {
    "fed": "it is the least change that keeps the accelerator fed",
    "tie": "it is the least change that ties with the fastest",
    "fastest": "it is the fastest",
    "resumes": "it is the fastest",
    "alone": "nothing else was measured",
}
NO_GAIN: dict[str, str] = {
    Outcome.SLOWER: "it is slower than the pick",
    Outcome.TIE: "it only ties with the pick",
    Outcome.NOT_KNOWN: "it is not shown to be faster than the pick",
}


def advice_text(advice: Advice) -> str:
    if not (pick := advice.pick):
        none = "No loader was found that resumes exactly." if advice.resumable else "No loader finished a run."
        return "\n".join([none, *_left_out(advice), *_doubt(advice)])
    why = "it already keeps the accelerator fed" if pick.why_keep == "fed" else WHY[pick.why]
    if advice.epochs:
        why = why.replace("the fastest", f"the quickest over {advice.epochs} epochs, conversion included")
    why += " among those that resume exactly" * bool(pick.resume)
    plain = f"the plain PyTorch DataLoader, with {format_workers(pick.workers)}"
    if advice.conclusive:
        headline = f"Keep {plain}: {why}." if pick.keep_plain_pytorch else f"Use {_name(pick)}: {why}."
    else:
        name = plain if pick.keep_plain_pytorch else _name(pick)
        headline = f"The best guess so far is {name}: {why.replace('it is the fastest', 'it was the fastest')}."
    whole, baseline = advice.whole, name_baseline(advice.transform)
    nouns = f"{TRAITS[whole.medium].noun}s"
    encoding = {"jpeg": ", as JPEG", "png": ", as PNG", "mixed": ", as JPEG and PNG"}.get(whole.encoding, "")
    images = f"{whole.counted or 'all'} {whole.samples:,} {nouns}"
    alike = " as long as the sample's" * (whole.medium in ("text", "audio") and pick.sample < 0.95 * whole.samples)
    facts = {
        "Speed": _speed(pick, whole),
        "Padding": f"{pick.padding_share:.0%} of its batches, which isn't counted" if pick.padding_share else "",
        "Packing": f"drops {pick.dropped_tokens:,} tokens at the end of an epoch" if pick.dropped_tokens else "",
        "Ties with": _listed(pick.ties),
        "Not known": _listed(pick.not_known),
        "Gain": _gain(pick.gain, baseline, (pick.plain_samples_per_s or 0) * pick.units_per_sample)
        if pick.gain
        else "",
        "Over yours": "; ".join(_gain(own.gain, own.loader, _rate(own)) for own in pick.yours),
        "Accelerator": _accelerator(pick),
        "Bottleneck": BOTTLENECKS.get(pick.bottleneck, ""),
        "API": pick.api,
        "Transform": f"{advice.transform} ({pick.transform_steps})",
        "Resuming": _resuming(pick),
        "Not checked": pick.not_checked,
        "One epoch": f"{format_duration(pick.epoch_s)} for {images}{alike}{_start(pick)}",
        "Reads": pick.reads,
        "Conversion": _conversion(pick, whole),
        "First start": f"also fetches all {format_bytes(whole.bytes)} once, with any loader" * ("://" in whole.path),
        "Measured on": f"{pick.sample:,} {nouns}{encoding}{_where(pick)}; {pick.hardware}",
        "Emulated": pick.synthetic.replace("emulated ", "the "),
    }
    if pick.share_of_ceiling > 0:
        facts["Bottleneck"] += f"; this is {pick.share_of_ceiling:.0%} of the machine's ceiling"
        facts["Bottleneck"] += ", which is timed only once, to about ±10%" * (pick.share_of_ceiling > 1)
    lines = [headline, "", *_table(facts)]
    remarks = [*_doubt(advice), *(f"Warning: {warning}." for warning in pick.warnings), *_left_out(advice)]
    return "\n\n".join("\n".join(block) for block in (lines, remarks, _shrunk(advice, pick)) if block)


def _rate(raced: Raced) -> float:
    return raced.samples_per_s * raced.units_per_sample


def _speed(pick: Pick, whole: WholeFacts) -> str:
    spread = format_interval(pick.ci_low * pick.units_per_sample, pick.ci_high * pick.units_per_sample)
    return f"{format_rate(_rate(pick))} {TRAITS[whole.medium].rate} ({spread})"


def _resuming(pick: Pick) -> str:
    if not (pick.resume and pick.resume_s):
        return ""
    later = ", and longer in a longer epoch" * (pick.resume_growth == "grows")
    return f"{pick.resume}; its first batch took at most {format_duration(pick.resume_s)}{later}"


def _shrunk(advice: Advice, pick: Pick) -> list[str]:
    left_out = [f"{'Left out' if advice.shrunk else 'Not shrunk'}: {reason}." for reason in advice.not_shrunk]
    if not (shrunk := advice.shrunk):
        return left_out
    best = "the best" if shrunk.conclusive else "the best guess"
    tokens, nouns = shrunk.shrink == "tokens", f"{TRAITS[advice.whole.medium].noun}s"
    copy = (
        "Tokenised beforehand, which gives the same batches" if tokens else f"With shrunk {nouns}, whose pixels differ"
    )
    headline = f"{copy}, {best} is {_name(shrunk)}."
    if doubt := NO_GAIN.get(shrunk.verdict_against_pick):
        headline += f" Keep the originals: {doubt}."
    elif _pays_off_too_late(shrunk, advice):
        headline += " Keep the originals: your training ends before it has paid off."
    baseline, rate = (
        f"{name_baseline(advice.transform)} on the originals",
        (shrunk.plain_samples_per_s or 0) * pick.units_per_sample,
    )
    example = ", as the `accuracy` study does" * (advice.whole.medium == "image")
    facts = {
        "Speed": _speed(shrunk, advice.whole),
        "Ties with": _listed(shrunk.ties),
        "Not known": _listed(shrunk.not_known),
        "Gain": _gain(shrunk.gain, baseline, rate) if shrunk.gain else "",
        "Over pick": _gain(shrunk.gain_over_pick, "the pick" if tokens else "the lossless pick", _rate(pick)),
        "Accelerator": f"{shrunk.accelerator_busy:.0%} busy" if shrunk.accelerator_busy is not None else "",
        "Conversion": _shrinking(shrunk, advice),
        "Lost": _lost(shrunk.loss) if shrunk.loss else "not known" * (not tokens),
        "PSNR": _psnr(shrunk.loss) if shrunk.loss else "",
        "Accuracy": f"not measured; validate before you switch{example}" * (not tokens),
    }
    warnings = [f"Warning: {warning}." for warning in shrunk.warnings if warning not in pick.warnings]
    remarks = [*warnings, *left_out]
    return [headline, "", *_table(facts), *[""] * bool(remarks), *remarks]


def _table(facts: dict[str, str]) -> list[str]:
    return [f"  {label:12} {text}" for label, text in facts.items() if text]


def _shrinking(shrunk: Shrunk, advice: Advice) -> str:
    making = "tokenising" if shrunk.shrink == "tokens" else "shrinking"
    text = f"{format_duration(shrunk.conversion_s)} and {format_bytes(shrunk.disk_bytes)}, {making} included; "
    if not (epochs := shrunk.pays_off_after_epochs):
        return text + "not shown to pay off"
    text += f"pays off after {epochs} epoch{'s' * (epochs > 1)}"
    return text + f", and you train for {advice.epochs}" * _pays_off_too_late(shrunk, advice)


def _pays_off_too_late(shrunk: Shrunk, advice: Advice) -> bool:
    return bool(advice.epochs and (shrunk.pays_off_after_epochs or 0) > advice.epochs)


def _lost(loss: Loss) -> str:
    if loss.unchanged and loss.pixels_kept == 1:
        return f"nothing: no image of the sample is larger than that, and {loss.crops} crops are the same from both"
    parts = [f"{loss.pixels_kept:.0%} of the pixels are kept"]
    if loss.enlarged is not None:
        parts.append(f"{loss.enlarged:.0%} of the crops are enlarged ({loss.enlarged_before:.0%} from the originals)")
    return "; ".join(parts)


def _psnr(loss: Loss) -> str:
    if loss.psnr_db is None:
        return "" if loss.unchanged else "not known, as the transform's crops from both can't be compared"
    return (
        f"{loss.psnr_db:.0f} dB over {loss.crops} crops through the transform, and {loss.worst_psnr_db:.0f} dB at worst"
    )


def _doubt(advice: Advice) -> list[str]:
    if advice.first_answer:
        return [f"This is a first answer. The race goes on with {', '.join(advice.not_raced)}, making their envs."]
    if not advice.budget_to_settle_s:
        return ["This is not conclusive, and a larger budget would not settle it."] * bool(
            advice.pick and not advice.conclusive
        )
    return [f"This is not conclusive. About --budget {advice.budget_to_settle_s // 60}m should settle it."]


def _listed(raced: list[Raced]) -> str:
    names = [f"{_name(each)} ({format_rate(_rate(each))})" for each in raced[:MOST_NAMED]]
    return "; ".join(names) + f"; and {len(raced) - MOST_NAMED} more" * (len(raced) > MOST_NAMED)


def _start(pick: Pick) -> str:
    return f", of which {pick.epoch_start_s:.2f} s is for starting it" if pick.epoch_start_s >= 0 else ""


def _where(pick: Pick) -> str:
    return ", read cold" * (pick.cache == "cold") + f", by {pick.ranks} ranks" * (pick.ranks > 1)


def _name(candidate: Entrant) -> str:
    name = f"{candidate.loader}, {candidate.recipe} recipe, {format_workers(candidate.workers)}"
    return name + f", on {candidate.shrink}" * (candidate.shrink != "none")


def _gain(gain: Gain, over: str, rate: float) -> str:
    interval = f"95%: {gain.low:.2f} to {gain.high:.2f}" if gain.low > 0 else "too few repeats for an interval"
    return f"{gain.value:.2f}× the {format_rate(rate)} of {over} ({interval})"


def _accelerator(pick: Pick) -> str:
    if pick.accelerator_busy is None:
        return "not known; give --model or --step-ms"
    text = f"{pick.accelerator_busy:.0%} busy"
    text += f" ({pick.plain_accelerator_busy:.0%} with a plain DataLoader)" if pick.gain else ""
    if pick.real_model and pick.device == "cpu":
        text += f"; {pick.consumer} ran on the CPU, so give --step-ms to ask about a GPU"
    return text


def _conversion(pick: Pick, whole: WholeFacts) -> str:
    if not pick.conversion_s:
        copies = f", but for {format_bytes(pick.disk_bytes)} of converted images" * bool(pick.disk_bytes)
        return f"none; it checks your files once, and reads them where they are{copies}"
    # The sample is converted on one core, and a large dataset on all.
    sooner = is_large(whole.samples, whole.bytes) and not is_large(pick.sample, 0)
    text = f"{'up to ' * sooner}{format_duration(pick.conversion_s)} and {format_bytes(pick.disk_bytes)}"
    if against := pick.pays_off_against:
        epochs = pick.pays_off_after_epochs
        text += f"; pays off after {epochs} epoch{'s' * (epochs > 1)}" if epochs else "; doesn't pay off"
        text += f", against {against.loader} on your files"
    return text


def _left_out(advice: Advice) -> list[str]:
    reasons: dict[str, dict[str, None]] = {}
    for each in advice.out:
        reasons.setdefault(each.reason, {})[each.loader if each.status == "unsupported" else _name(each)] = None
    lines = [f"Out: {'; '.join(names)}: {reason}." for reason, names in reasons.items()]
    if advice.not_raced and not advice.first_answer:
        lines.append(f"The budget didn't allow for {', '.join(advice.not_raced)}.")
    return lines
