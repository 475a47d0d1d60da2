"""The words for the advice on the original files. The terminal and the page lay out these same words."""

from dataclasses import dataclass

from loaderbench.advise.advice import (
    ORIGINALS,
    Advice,
    Entrant,
    Gain,
    Limit,
    Pick,
    Raced,
    RuledOut,
    Shortfall,
    WholeFacts,
)
from loaderbench.host.disk import format_bytes
from loaderbench.report.phrases import format_duration, format_interval, format_rate, name_baseline
from loaderbench.schema.cell import ABOUT_OUR_LOADER, format_workers, label_of
from loaderkit.media.traits import TRAITS
from loaderkit.parallel import is_large

BOTTLENECKS = {"CPU": "the CPU", "storage": "storage", "consumer": "the model's step, not the loader"}
NOT_THE_CORES = (Limit.STORAGE, Limit.TRAINING_PROCESS, Limit.NOT_KNOWN)
ENCODINGS = {"jpeg": "JPEG", "png": "PNG"}  # for any other encoding, the form that is read depends on the loader
MOST_NAMED = 2  # the most candidates that one line names
NEARLY_ALL = 0.95  # a sample with this share of the dataset is taken to have the dataset's mean length

# What is shown if our own loader is the pick.
ONE_LINE_CAPTION = "Or keep your own Dataset. Install as above, and change one line"
ONE_LINE = ["from loaderkit import DataLoader  # in place of torch.utils.data's"]
ONE_LINE_CAVEAT = (
    "The speed above is the script's. Your own Dataset was not timed, and may gain less. "
    "print(loader.explain()) shows which of its steps run faster."
)


@dataclass
class Fact:
    label: str
    text: str


@dataclass
class Headline:
    decision: str
    reason: str | None = None

    def __str__(self) -> str:
        if self.reason:
            return f"{self.decision}: {self.reason}."
        return f"{self.decision}."


@dataclass
class Dropout:
    """Candidates that are out of the race for one reason."""

    names: list[str]
    reason: str
    log: str | None


def headline(advice: Advice) -> Headline:
    """Returns what to use, and why."""
    pick = advice.pick
    if not pick:
        return Headline("No loader was found that resumes exactly" if advice.resumable else "No loader finished a run")
    if pick.keep_plain_pytorch:
        verb = "Keep"
        name = f"the plain PyTorch DataLoader, with {format_workers(pick.workers)}"
    else:
        verb = "Use"
        name = name_of(pick)
    if not advice.conclusive:
        verb = "The best guess so far is"
    return Headline(f"{verb} {name}", _reason(pick, advice))


def _reason(pick: Pick, advice: Advice) -> str:
    fastest = "the fastest"
    if advice.epochs:
        fastest = f"the quickest over {format_epochs(advice.epochs)}, conversion included"

    if pick.why == "alone":
        return "nothing else was measured"
    if pick.why_keep == "fed":
        reason = f"it already keeps {name_trainer(pick)} busy"
    elif pick.why == "fed":
        reason = f"it is the smallest change that keeps {name_trainer(pick)} busy"
    elif pick.why == "tie":
        reason = f"it is the smallest change that ties with {fastest}"
    elif pick.why == "fewer workers":
        reason = "more workers were not shown to be clearly faster"
    elif advice.conclusive:
        reason = f"it is {fastest}"
    else:
        reason = f"it was {fastest}"
    if advice.resumable:
        reason += ", among the loaders that resume exactly"
    return reason


def doubt(advice: Advice) -> str | None:
    """Says that the advice isn't settled, and what would settle it. Returns None if there is no such doubt."""
    if advice.first_answer:
        others = ", ".join(advice.not_raced) or "other loaders"
        return f"This is a provisional result. The race goes on with {others}, and installs the envs that it lacks."
    if advice.budget_to_settle_s:
        return f"This is not conclusive. About --budget {advice.budget_to_settle_s // 60}m should settle it."
    if advice.pick and not advice.conclusive:
        return "This is not conclusive, and a larger budget would not settle it."
    return None


def about_ours(advice: Advice) -> str | None:
    """Says whose loader loaderkit is, if the advice has numbers for it."""
    picks = [pick for pick in (advice.pick, advice.shrunk) if pick]
    for pick in picks:
        if any(candidate.ours for candidate in pick.raced):
            return ABOUT_OUR_LOADER
    return None


def stand_ins(pick: Pick) -> str | None:
    """Says what was emulated or generated, if anything was."""
    if not pick.synthetic:
        return None
    labels = [label.replace("emulated ", "an emulated ") for label in pick.synthetic.split(", ")]
    return f"This was measured with {' and '.join(labels)}. Your training may get other figures."


def speed_facts(pick: Pick, advice: Advice) -> list[Fact]:
    """Returns how fast the pick is, and what it costs for the whole dataset."""
    whole = advice.whole
    over_yours = [format_gain(users_loader.gain, users_loader.loader, users_loader.rate) for users_loader in pick.yours]
    return known_facts(
        {
            "Speed": format_speed(pick, whole),
            "Gain": gain_over_plain(pick, name_baseline(advice.transform)),
            "Over yours": "; ".join(over_yours),
            "Ties with": list_candidates(pick.ties),
            "Undecided": list_candidates(pick.not_known),
            "Padding": _padding(pick),
            "Packing": _packing(pick),
            "Accelerator": _accelerator(pick),
            "Bottleneck": _bottleneck(pick, advice.shortfall),
            "Resuming": _resuming(pick),
            "One epoch": _epoch(pick, whole),
            "Conversion": _conversion(pick, whole),
            "First start": _first_start(whole),
        }
    )


def setup_facts(pick: Pick, advice: Advice) -> list[Fact]:
    """Returns what the pick was measured on, with all that was emulated or generated."""
    transform = advice.transform
    if pick.transform_steps:
        transform += f" ({pick.transform_steps})"
    return known_facts(
        {
            "API": pick.api,
            "Reads": pick.reads,
            "Transform": transform,
            "Not checked": pick.not_checked,
            "Measured on": _measured_on(pick, advice.whole),
            "Synthetic": pick.synthetic,
        }
    )


def dropouts(advice: Advice) -> list[Dropout]:
    """Returns the candidates that were ruled out, grouped by reason."""
    by_reason: dict[str, Dropout] = {}
    for candidate in advice.out:
        group = by_reason.setdefault(candidate.reason, Dropout([], candidate.reason, candidate.log))
        name = _name_ruled_out(candidate)
        if name not in group.names:
            group.names.append(name)
    return list(by_reason.values())


def _name_ruled_out(candidate: RuledOut) -> str:
    """Names a candidate, but only its loader if no setting of that library supports the data."""
    return candidate.loader if candidate.status == "unsupported" else name_of(candidate)


def out_of_budget(advice: Advice) -> str | None:
    """Names the loaders that never ran. Returns None for a provisional result, as those loaders may still run."""
    if advice.not_raced and not advice.first_answer:
        return f"The budget didn't allow for {', '.join(advice.not_raced)}."
    return None


def known_facts(texts: dict[str, str | None]) -> list[Fact]:
    """Returns a fact for each label that has a text."""
    return [Fact(label, text) for label, text in texts.items() if text]


def name_of(candidate: Entrant) -> str:
    name = f"{label_of(candidate.loader)}, {candidate.recipe} recipe, {format_workers(candidate.workers)}"
    if candidate.shrink != ORIGINALS:
        name += f", on {candidate.shrink}"
    return name


def name_trainer(pick: Pick) -> str:
    """Names what took the batches: a GPU, an emulated one, or a model on the CPU."""
    if not pick.real_model:
        return "the emulated GPU"
    return "the model" if pick.device == "cpu" else "the GPU"


def name_samples(whole: WholeFacts) -> str:
    """Returns the plural noun for the dataset's samples, such as "images"."""
    return f"{TRAITS[whole.medium].noun}s"


def format_epochs(epochs: int) -> str:
    return "1 epoch" if epochs == 1 else f"{epochs} epochs"


def format_speed(candidate: Raced, whole: WholeFacts) -> str:
    interval = format_interval(candidate.rate_low, candidate.rate_high)
    return f"{format_rate(candidate.rate)} {TRAITS[whole.medium].rate} ({interval})"


def format_gain(gain: Gain, rival: str, rival_rate: float) -> str:
    interval = f"95%: {gain.low:.2f} to {gain.high:.2f}" if gain.low > 0 else "too few repeats for an interval"
    return f"{gain.value:.2f}× the {format_rate(rival_rate)} of {rival} ({interval})"


def gain_over_plain(pick: Pick, baseline: str) -> str | None:
    if not (pick.gain and pick.plain_samples_per_s):
        return None
    return format_gain(pick.gain, baseline, pick.plain_samples_per_s * pick.units_per_sample)


def list_candidates(candidates: list[Raced]) -> str:
    names = []
    for candidate in candidates[:MOST_NAMED]:
        remark = "" if candidate.audited else ", not audited"
        names.append(f"{name_of(candidate)} ({format_rate(candidate.rate)}{remark})")
    if len(candidates) > MOST_NAMED:
        names.append(f"and {len(candidates) - MOST_NAMED} more")
    return "; ".join(names)


def _padding(pick: Pick) -> str | None:
    if not pick.padding_share:
        return None
    return f"{pick.padding_share:.0%} of its batches, which isn't counted in the speed"


def _packing(pick: Pick) -> str | None:
    if not pick.dropped_tokens:
        return None
    return f"drops {pick.dropped_tokens:,} tokens at the end of an epoch"


def _accelerator(pick: Pick) -> str:
    if pick.accelerator_busy is None:
        return "not known; give --model or --step-ms, which also tells how many cores it needs"
    text = f"{pick.accelerator_busy:.0%} busy"
    if pick.gain:
        text += f" ({pick.plain_accelerator_busy:.0%} with a plain DataLoader)"
    if not pick.real_model:
        text += "; it was emulated"
    elif pick.device == "cpu":
        text += f"; {pick.consumer} ran on the CPU, so give --step-ms to ask about a GPU and the cores that it needs"
    return text


def _bottleneck(pick: Pick, shortfall: Shortfall | None) -> str:
    parts = []
    # A row blames the CPU whenever its data was in memory. The shortfall looks closer, and has its own paragraph.
    is_disputed = pick.bottleneck == "CPU" and shortfall is not None and shortfall.limit in NOT_THE_CORES
    if pick.bottleneck in BOTTLENECKS and not is_disputed:
        parts.append(BOTTLENECKS[pick.bottleneck])
    if pick.share_of_ceiling > 0:
        share = f"this is {pick.share_of_ceiling:.0%} of the machine's ceiling"
        if pick.share_of_ceiling > 1:
            share += ", which is timed only once, to about ±10%"
        parts.append(share)
    return "; ".join(parts)


def _resuming(pick: Pick) -> str | None:
    if not (pick.resume and pick.resume_s):
        return None
    text = f"{pick.resume}; its first batch took at most {format_duration(pick.resume_s)}"
    if pick.resume_growth == "grows":
        text += ", and takes longer in a longer epoch"
    return text


def _epoch(pick: Pick, whole: WholeFacts) -> str:
    text = f"{format_duration(pick.epoch_s)} for {whole.counted or 'all'} {whole.samples:,} {name_samples(whole)}"
    lengths_vary = pick.units_per_sample != 1  # as those of documents and recordings do
    if lengths_vary and pick.sample < NEARLY_ALL * whole.samples:
        text += " as long as the sample's"
    if pick.epoch_start_s >= 0:
        text += f", of which {pick.epoch_start_s:.2f} s is for starting it"
    return text


def _conversion(pick: Pick, whole: WholeFacts) -> str:
    if not pick.conversion_s:
        text = "none; it reads your files where they are"
        if pick.disk_bytes:
            text += f", but for {format_bytes(pick.disk_bytes)} of converted {name_samples(whole)}"
        return text

    text = f"{format_duration(pick.conversion_s)} and {format_bytes(pick.disk_bytes)}"
    # A small sample is converted on one core and a large dataset on all, so the estimate is then an upper bound.
    if is_large(whole.samples, whole.bytes) and not is_large(pick.sample, 0):
        text = f"up to {text}"
    if not pick.pays_off_against:
        return text
    if pick.pays_off_after_epochs:
        text += f"; pays off after {format_epochs(pick.pays_off_after_epochs)}"
    else:
        text += "; doesn't pay off"
    remark = "" if pick.pays_off_against.audited else " (not audited)"
    return f"{text}, against {label_of(pick.pays_off_against.loader)}{remark} on your files"


def _first_start(whole: WholeFacts) -> str | None:
    if "://" not in whole.path:
        return None
    return f"also fetches all {format_bytes(whole.bytes)} once, with any loader"


def _measured_on(pick: Pick, whole: WholeFacts) -> str:
    parts = [f"{pick.sample:,} {name_samples(whole)}"]
    if whole.encoding in ENCODINGS:
        parts.append(f"as {ENCODINGS[whole.encoding]}")
    if pick.cache == "cold":
        parts.append("read cold")
    if pick.ranks > 1:
        parts.append(f"by {pick.ranks} ranks")
    return f"{', '.join(parts)}; {pick.hardware}"
