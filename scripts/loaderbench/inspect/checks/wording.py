"""What `inspect` says of its checks, in plain words and as JSON."""

from loaderbench.inspect.checks.findings import NOTES, Code, Finding, Place, Sameness
from loaderbench.inspect.checks.listing import ListedSplit
from loaderbench.inspect.checks.running import CHECKS, Checked, Status
from loaderbench.inspect.wording import printable
from loaderbench.schema.serial import Json
from loaderkit.errors import some_of
from loaderkit.files.trees import as_text

MOST_NAMED = 8  # classes or splits
TITLES = {
    Code.IN_TWO_SPLITS: "In two splits",
    Code.UNDER_TWO_LABELS: "Under two labels",
    Code.CLASS_MISSING: "Missing classes",
}
STATUSES = {
    Status.FOUND: "found; see below",
    Status.PASSED: "none",
    Status.PARTLY_CHECKED: "none in the part that was checked",
}
SAMENESS = {Sameness.PATH: "by the same path", Sameness.LINK: "by a link", Sameness.COPY: "with the same bytes"}


def checks_text(checked: Checked, noun: str) -> str:
    """Returns the checks' results for the terminal. `noun` is what one sample is called."""
    lines = [f"Checks: {_coverage(checked, noun)}"]
    width = max(map(len, TITLES.values()))
    for check in CHECKS:
        result = STATUSES.get(checked.status(check)) or f"not checked, as {checked.reasons[check]}"
        lines.append(f"  {TITLES[check]:{width}}  {result}")
    for split in checked.splits:
        if split.fault:
            lines.append(f"  {_split(split.name)} was not checked{' in full' if split.samples else ''}: {split.fault}")
    for finding in sorted(checked.findings, key=lambda finding: finding.code in NOTES):
        level = "Note" if finding.code in NOTES else "Found"
        lines.append(f"{level}: {_message(finding, noun)} [{finding.code}]")
        for example in finding.examples:
            lines.append("  " + " = ".join(_place(place, finding.code) for place in example))
    return "\n".join(map(printable, lines))


def _coverage(checked: Checked, noun: str) -> str:
    if not checked.splits:
        return "none applies"
    if checked.is_complete:
        return f"all {checked.samples:,} {noun}s were compared"
    about = "about " if checked.is_estimate else ""
    text = f"{checked.compared:,} of {about}{checked.samples:,} {noun}s were compared"
    shares = [_share(split) for split in checked.splits if split.samples]
    if shares:
        text += f" ({some_of(shares, MOST_NAMED)})"
    if checked.unreadable:
        text += f"; {checked.unreadable:,} can't be read"
    has_more_to_check = checked.is_estimate or checked.compared + checked.unreadable < checked.samples
    if has_more_to_check and not checked.effort.is_unlimited:
        text += "; --check-all compares all"
    return text


def _share(split: ListedSplit) -> str:
    percent = 1000 * split.compared // split.samples / 10  # rounded down, so that a part is never 100%
    text = f"{percent:g}%" if percent or not split.compared else "under 0.1%"
    return f"{text} of {split.name}" if split.name else text


def _message(finding: Finding, noun: str) -> str:
    samples_are = f"1 {noun} is" if finding.count == 1 else f"{finding.count:,} {noun}s are"
    splits = " and ".join(map(_split, finding.splits))
    sameness = ", ".join(f"{count:,} {SAMENESS[way]}" for way, count in finding.sameness.most_common())
    classes = some_of(finding.classes, MOST_NAMED)
    match finding.code:
        case Code.IN_TWO_SPLITS:
            return f"{samples_are} in both {splits} ({sameness}). Keep each in one split, or scores will mislead."
        case Code.UNDER_TWO_LABELS:
            return f"{samples_are} under two or more labels ({sameness}). Keep the right label of each."
        case Code.CLASS_MISSING:
            amount = "1 class that is" if finding.count == 1 else f"{finding.count:,} classes that are"
            return f"{splits} lacks {amount} in another split: {classes}."
        case Code.BLANK_REPEATS:
            return (
                f"{finding.samples.total():,} empty, tiny or blank {noun}s equal one in another split or class. "
                "That is likely chance and no leak, but they hold little to learn from."
            )
        case Code.LIST_REPEATS_SPLIT:
            return f"{samples_are} in both {splits}. That is fine if one of the two is only a list, and no split."
        case Code.OTHER_CLASSES:
            return f"{splits} shares no class with the other splits, which have {classes}. Is that meant?"


def _split(name: str) -> str:
    return name or "the data of no split"


def _place(place: Place, code: Code) -> str:
    remark = place.label if code == Code.UNDER_TWO_LABELS else place.split
    return f"{as_text(place.path)} ({remark})" if remark else as_text(place.path)


def checks_json(checked: Checked, noun: str) -> Json:
    results = {}
    for check in CHECKS:
        status = checked.status(check)
        results[check] = {"status": status, "reason": checked.reasons[check] if status == Status.NOT_CHECKED else None}
    coverage = {
        "compared": checked.compared,
        "samples": checked.samples,
        "counted": "about" if checked.is_estimate else "exactly",
        "complete": checked.is_complete,
        "unreadable": checked.unreadable,
        "by_split": {split.name: {"compared": split.compared, "samples": split.samples} for split in checked.splits},
        "unchecked_splits": {split.name: split.fault for split in checked.splits if split.fault},
    }
    findings = [_finding_json(finding, noun) for finding in checked.findings]
    return {"checks": results, "coverage": coverage, "findings": findings}


def _finding_json(finding: Finding, noun: str) -> Json:
    examples = []
    for example in finding.examples:
        examples.append([{"path": as_text(path), "split": split, "label": label} for path, split, label in example])
    return {
        "code": finding.code,
        "level": "note" if finding.code in NOTES else "fault",
        "message": _message(finding, noun),
        "count": finding.count,
        "splits": finding.splits,
        "samples": finding.samples,
        "same_by": finding.sameness,
        "classes": finding.classes,
        "examples": examples,
    }
