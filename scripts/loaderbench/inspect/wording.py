"""What `inspect` says: a survey, or the question of how to read a path, in plain words and as JSON."""

import shlex
from collections import Counter

from loaderbench.host.disk import format_bytes
from loaderbench.inspect.recognising import flag_of
from loaderbench.inspect.survey import Survey
from loaderbench.schema.serial import Json
from loaderbench.study.datasets import reader_of
from loaderkit.dataset.index import Unclear
from loaderkit.dataset.manifest import Target
from loaderkit.errors import some_of
from loaderkit.media.traits import SAMPLE_RATE
from loaderkit.media.video.videos import FRAMES

MOST_NAMED = 8  # classes or splits
NARROWEST_LABELS = 9  # characters
PURPOSES = {"unlabelled": "with no labels", "language": "for a language model"}


def survey_text(survey: Survey) -> str:
    source = survey.source
    purpose = PURPOSES.get(survey.task, f"for {survey.task}")
    title = f"{survey.entry['path']}: {reader_of(source.kind).ABOUT['title']}, {purpose} (kind: {source.kind})"
    samples_label = f"{source.traits.noun.capitalize()}s"
    facts = {
        "Layout": "; ".join(survey.notes),
        "Splits": _splits(survey),
        "Classes": _classes(survey),
        samples_label: _amount(survey),
        "Boxes": _boxes(survey),
        "Sizes": _sizes(survey.sizes),
        **_lengths(survey),
        "Formats": _formats(survey),
    }
    width = max(len(samples_label) + 2, NARROWEST_LABELS)
    lines = [title]
    lines += [f"  {label:{width}}{text.strip()}" for label, text in facts.items() if text]
    lines += [f"Warning: {warning}." for warning in survey.warnings]
    return "\n".join(printable(line) for line in lines)


def printable(line: str) -> str:
    """Escapes a line that has control characters. A file's name may hold any, and a terminal would obey them."""
    return line if line.isprintable() else ascii(line)[1:-1]


def _splits(survey: Survey) -> str:
    names = [f"{name} ({count})" if count else name for name, count in survey.splits.items()]
    text = some_of(names, MOST_NAMED)
    if list(survey.splits) not in ([], [survey.source.split]):
        text += f"; {survey.source.split or 'what is in none of them'} is read"
    return text


def _classes(survey: Survey) -> str | None:
    if not survey.labelled:
        return None
    classes = survey.source.classes
    text = f"{len(classes):,}: {some_of(classes, MOST_NAMED)}"
    return text if survey.all_classes else f"at least {text}"


def _amount(survey: Survey) -> str:
    text = f"{survey.counted} {survey.samples:,}, {format_bytes(survey.bytes)}"
    return _with_balance(text, survey) if survey.source.task == "classification" else text


def _boxes(survey: Survey) -> str | None:
    if survey.boxes is None:
        return None
    return _with_balance(f"{survey.boxes_counted} {survey.boxes:,}", survey)


def _with_balance(text: str, survey: Survey) -> str:
    """Adds the counts of the smallest and the largest class, where they are known."""
    classes = len(survey.source.classes)
    if not survey.per_class or classes < 2:
        return text
    counts = [survey.per_class[label] for label in range(classes)]
    if min(counts) == max(counts):
        return f"{text}; {min(counts):,} in a class"
    return f"{text}; {min(counts):,} to {max(counts):,} in a class"


def _sizes(sizes: list[tuple[int, int]]) -> str | None:
    if not any(width or height for width, height in sizes):  # text and audio have none
        return None
    by_area = sorted(sizes, key=lambda size: (size[0] * size[1], size))
    return _range([f"{width}×{height}" for width, height in by_area])


def _range(ascending: list[str], unit: str = "") -> str:
    if ascending[0] == ascending[-1]:
        return f"{ascending[0]}{unit}"
    return f"{ascending[0]} to {ascending[-1]}{unit}, typically {ascending[len(ascending) // 2]}{unit}"


def _lengths(survey: Survey) -> dict[str, str]:
    """Returns facts on how long the opened samples are, by what their check has found out."""
    if survey.source.task == "language":
        return {"Lengths": f"{format_bytes(survey.sample_bytes)} on average"}
    if "rate" in survey.targets[0]:
        return _of_recordings(survey.targets)
    if "frames" in survey.targets[0]:
        return _of_videos(survey.targets, clip_frames=survey.source.own.get("frames", FRAMES))
    return {}


def _of_recordings(targets: list[Target]) -> dict[str, str]:
    seconds = sorted(target["length"] / SAMPLE_RATE for target in targets)
    rates: Counter[str] = Counter()
    for target in targets:
        rate = f"at {target['rate'] / 1000:g} kHz"
        rates[f"{rate} in stereo" if target["channels"] == 2 else rate] += 1
    return {"Lengths": _range([f"{length:,.1f}" for length in seconds], unit=" s"), "Rates": _counts(rates)}


def _of_videos(targets: list[Target], clip_frames: int) -> dict[str, str]:
    frames = sorted(target["frames"] for target in targets)
    oddities = {
        "shorter than a clip, so the last frame is repeated": sum(count < clip_frames for count in frames),
        "with a variable frame rate": sum("clock" not in target for target in targets),
        "turned upright by a tag": sum(bool(target["turn"]) for target in targets),
    }
    remarks = [f"{count:,} {oddity}" for oddity, count in oddities.items() if count]
    return {"Frames": "; ".join([_range([f"{count:,}" for count in frames]), *remarks])}


def _formats(survey: Survey) -> str:
    text = _counts(survey.formats)
    if len(survey.sizes) < survey.samples:
        text += f", in {len(survey.sizes):,} that were opened"
    if survey.converted:
        form = survey.source.traits.converted_to
        text += f"; converted to {form}" if form else "; converted"
        text += f": {_counts(survey.converted)}"
    return text


def _counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def survey_json(survey: Survey) -> Json:
    return {
        "kind": survey.source.kind,
        "task": survey.task,
        "medium": survey.source.medium,
        "classes": survey.source.classes if survey.labelled else [],
        "samples": survey.samples,
        "counted": survey.counted or "exactly",
        "boxes": survey.boxes or 0,
        "bytes": round(survey.bytes),
        "split": survey.source.split or None,
        "splits": list(survey.splits),
        "opened": len(survey.sizes),
        "formats": survey.formats,
        "converted": survey.converted,
        "notes": survey.notes,
        "warnings": survey.warnings,
        "entry": survey.entry,
    }


def unclear_text(error: Unclear) -> str:
    """Returns the question, with the flags that choose each way of reading the path."""
    if not error.readings:
        return error.question
    choices = [(_as_flags(keys), text) for keys, text in error.readings]
    width = max(len(flags) for flags, _ in choices)
    lines = [f"  {flags:{width}}  {text}".rstrip() for flags, text in choices]
    return "\n".join([f"{error.question}. Say which you mean:", *lines])


def unclear_json(error: Unclear) -> Json:
    return {
        "kind": None,
        "task": None,
        "classes": [],
        "samples": None,
        "boxes": None,
        "warnings": [error.question],
        "readings": [{"keys": keys, "flags": _as_flags(keys), "text": text} for keys, text in error.readings],
    }


def _as_flags(keys: Json) -> str:
    words = []
    for key, value in keys.items():
        words.append("as PATH," if key == "path" else flag_of(key))
        words.append(shlex.quote(str(value)))
    return " ".join(words)
