"""A survey in plain words, and as JSON."""

import shlex
from collections import Counter

from loaderbench.host.disk import format_bytes
from loaderbench.inspect.survey import Survey
from loaderbench.schema.serial import Json
from loaderbench.study.datasets import reader_of
from loaderkit.dataset.index import Unclear, some_of
from loaderkit.media.traits import SAMPLE_RATE
from loaderkit.media.video.videos import FRAMES

MOST_CLASSES_NAMED = 8


def survey_text(found: Survey) -> str:
    source, opened = found.source, len(found.sizes)
    purpose = {"unlabelled": "with no labels", "language": "for a language model"}.get(found.task, f"for {found.task}")
    title = f"{found.entry['path']}: {reader_of(source.kind).ABOUT['title']}, {purpose} (kind: {source.kind})"
    among = f", in {opened:,} that were opened" * (opened < found.samples)
    splits = [f"{name}{f' ({count})' * bool(count)}" for name, count in found.splits.items()]
    classes = "at least " * (not found.all_classes) + f"{len(source.classes):,}"
    chosen = f"; {source.split or 'what is in none of them'} is read"
    form = " to plain RGB" * (source.medium == "image")
    converted = f"; converted{form}: {_counts(found.converted)}" * bool(found.converted)
    amount = f"{found.counted} {found.samples:,}, {format_bytes(found.bytes)}"
    facts = {
        "Layout": "; ".join(found.notes),
        "Splits": some_of(splits, 8) + chosen * (list(found.splits) not in ([], [source.split])),
        "Classes": f"{classes}: {some_of(source.classes, MOST_CLASSES_NAMED)}" * found.labelled,
        f"{source.traits.noun.capitalize()}s": amount + _balance(found, "classification"),
        "Boxes": f"{found.boxes_counted} {found.boxes:,}{_balance(found, 'detection')}"
        if found.boxes is not None
        else "",
        "Sizes": _sizes(found.sizes) * any(map(any, found.sizes)),
        **_lengths(found),
        "Formats": _counts(found.formats) + among + converted,
    }
    width = max(len(source.traits.noun) + 3, 9)
    lines = [title, *(f"  {label:{width}}{text.strip()}" for label, text in facts.items() if text)]
    lines += [f"Warning: {warning}." for warning in found.warnings]
    # A name may hold anything, and a terminal would obey it.
    return "\n".join(line if line.isprintable() else ascii(line)[1:-1] for line in lines)


def _lengths(found: Survey) -> dict[str, str]:
    """Of those that were opened."""
    targets = found.targets
    if found.source.medium == "text":
        return {"Lengths": f"{format_bytes(found.sample_bytes)} on average"}
    if "rate" in targets[0]:
        seconds = _range([each["length"] / SAMPLE_RATE for each in targets], "{:,.1f}")
        kinds = Counter(f"at {each['rate'] / 1000:g} kHz{' in stereo' * (each['channels'] == 2)}" for each in targets)
        return {"Lengths": seconds.replace(", typ", " s, typ") + " s", "Rates": _counts(kinds)}
    if "frames" not in targets[0]:
        return {}
    odd = {
        "shorter than a clip, so the last frame is repeated": lambda each: (
            each["frames"] < found.source.own.get("frames", FRAMES)
        ),
        "with a variable frame rate": lambda each: "clock" not in each,
        "turned upright by a tag": lambda each: each["turn"],
    }
    remarks = [f"{count:,} {what}" for what, test in odd.items() if (count := sum(map(bool, map(test, targets))))]
    return {"Frames": "; ".join([_range([each["frames"] for each in targets], "{:,}"), *remarks])}


def _range(values: list[float], form: str) -> str:
    least, usual, most = (form.format(sorted(values)[place]) for place in (0, len(values) // 2, -1))
    return least if least == most else f"{least} to {most}, typically {usual}"


def _counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


def _balance(found: Survey, task: str) -> str:
    if task != found.source.task or not found.per_class or len(found.source.classes) < 2:
        return ""
    counts = [found.per_class[label] for label in range(len(found.source.classes))]
    return f"; {min(counts):,}" + f" to {max(counts):,}" * (max(counts) > min(counts)) + " in a class"


def _sizes(sizes: list[tuple[int, int]]) -> str:
    by_area = [f"{width}×{height}" for width, height in sorted(sizes, key=lambda size: (size[0] * size[1], size))]
    if len(set(by_area)) == 1:
        return by_area[0]
    return f"{by_area[0]} to {by_area[-1]}, typically {by_area[len(by_area) // 2]}"


def survey_json(found: Survey) -> Json:
    return {
        "kind": found.source.kind,
        "task": found.task,
        "medium": found.source.medium,
        "classes": found.source.classes if found.labelled else [],
        "samples": found.samples,
        "counted": found.counted or "exactly",
        "boxes": found.boxes or 0,
        "bytes": round(found.bytes),
        "split": found.source.split or None,
        "splits": list(found.splits),
        "opened": len(found.sizes),
        "formats": found.formats,
        "converted": found.converted,
        "notes": found.notes,
        "warnings": found.warnings,
        "entry": found.entry,
    }


def unclear_text(error: Unclear) -> str:
    flags = [_as_flags(keys) for keys, _ in error.readings]
    width = max(map(len, flags), default=0)
    lines = [f"  {own:{width}}  {text}".rstrip() for own, (_, text) in zip(flags, error.readings, strict=True)]
    return "\n".join([error.question + ". Say which you mean:" * bool(lines), *lines])


def unclear_json(error: Unclear) -> Json:
    readings = [{"keys": keys, "flags": _as_flags(keys), "text": text} for keys, text in error.readings]
    unknown: Json = {"kind": None, "task": None, "classes": [], "samples": None, "boxes": None}
    return unknown | {"warnings": [error.question], "readings": readings}


def _as_flags(keys: Json) -> str:
    words = (("as PATH," if key == "path" else f"--{key.replace('_', '-')}", value) for key, value in keys.items())
    return " ".join(f"{flag} {shlex.quote(str(value))}" for flag, value in words)
