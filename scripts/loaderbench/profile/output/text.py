"""A profile in words. The terminal shows `format_profile`, and the page uses the same sentences and rows."""

import sys
import textwrap
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from loaderbench.profile.types import Ending, Limit, LoaderProfile, Profile, Workers
from loaderbench.report.phrases import format_duration, format_rate
from loaderbench.schema.cell import format_workers

WIDTH = 116
LABEL_WIDTH = 15
SMALLEST_STAGE = 0.005  # the share of a sample's time from which a stage has a line in the terminal
NONE_FOUND = "No DataLoader was found."
NEXT = "Next"  # the label of the row that has a command
ENDINGS = {
    Ending.STOPPED: "and then stopped it",
    Ending.FINISHED: "until it finished",
    Ending.FAILED: "until it failed",
    Ending.INTERRUPTED: "until it was interrupted",
    Ending.GAVE_UP: "and stopped it, as its first batch came too late",
}
LIMITS = {Limit.COMPUTING: "busy computing", Limit.CORES: "short of CPU", Limit.STORAGE: "waiting on storage"}


class Row(NamedTuple):
    label: str
    text: str


class StageRow(NamedTuple):
    name: str
    ms: str
    share: float


def say(text: str) -> None:
    """Prints a line of progress, among the script's own output."""
    with suppress(OSError):  # the terminal may have been closed
        print(f"loaderbench: {text}", file=sys.stderr, flush=True)


def opening(profile: Profile) -> str:
    has_failed = profile.ending == Ending.FAILED
    if not profile.loaders:
        return f"{NONE_FOUND} The script failed with status {profile.exit_status}." if has_failed else NONE_FOUND
    ending = ENDINGS[profile.ending]
    if has_failed:
        ending += f" with status {profile.exit_status}"
    cores = _count(profile.cores, "core", "cores")
    return f"Watched {profile.script} for {format_duration(profile.watched_s)} on {cores}, {ending}."


def title(loader: LoaderProfile) -> str:
    parts = [loader.dataset]
    if loader.batch_size:
        parts.append(f"batch {loader.batch_size}")
    workers = format_workers(loader.num_workers)
    if loader.persistent_workers:
        workers = workers.replace(" ", " persistent ")
    parts.append(workers)
    if loader.ranks > 1:
        parts.append(f"{loader.ranks} ranks")
    return f"{loader.role.capitalize()} loader at {loader.line} ({', '.join(parts)})"


def verdict(loader: LoaderProfile) -> str:
    if loader.waiting_fraction is None:
        return "Too few steps were seen to time it; raise --budget."
    waits = f"waits for data {loader.waiting_fraction:.0%} of the time"
    if loader.is_bottleneck is None:
        return f"Its thread {waits}."
    subject = "The GPU" if loader.timed_on_gpu else "The loop"
    conclusion = "the loader is the bottleneck" if loader.is_bottleneck else "the loader is not the bottleneck"
    return f"{subject} {waits}: {conclusion}."


def time_rows(loader: LoaderProfile) -> list[Row]:
    """Returns the rows on where the time goes."""
    rows = []
    if loader.samples_per_s:
        seen = f"{_count(loader.batches, 'batch', 'batches')} in {_count(loader.epochs, 'epoch', 'epochs')}"
        speed = f"{format_rate(loader.samples_per_s)} samples/s, over {seen} and {format_duration(loader.seconds)}"
        rows.append(Row("Speed", speed))
    if loader.step_ms is not None and loader.wait_ms is not None:
        rows.append(Row("Each step", f"{_ms(loader.wait_ms)} ms waiting, {_ms(loader.step_ms)} ms in your code"))
    start = format_duration(loader.epoch_start_s)
    if loader.epoch_s:
        start += f", {loader.epoch_start_s / loader.epoch_s:.0%} of an epoch"
    rows.append(Row("Epoch start", start))
    if loader.workers:
        rows.append(_workers_row(loader, loader.workers))
    return rows


def _workers_row(loader: LoaderProfile, workers: Workers) -> Row:
    shares = [f"{workers.computing:.0%} computing"]
    if workers.queueing is not None:
        shares.append(f"{workers.queueing:.0%} queueing for a core")
    shares.append(f"{workers.blocked:.0%} blocked")
    if loader.num_workers and loader.is_bottleneck is False:
        summary = f"at work {workers.busy:.0%} of the time"
    else:
        summary = LIMITS[workers.limit]
    return Row("Workers" if loader.num_workers else "Loading", f"{summary}: {', '.join(shares)}")


def stage_rows(loader: LoaderProfile) -> list[StageRow]:
    total_ms = sum(stage.ms_per_sample for stage in loader.stages)
    return [
        StageRow(stage.name, ms=f"{stage.ms_per_sample:.3f}", share=stage.ms_per_sample / total_ms)
        for stage in loader.stages
    ]


def data_rows(loader: LoaderProfile) -> list[Row]:
    """Returns the rows on whether the data is right."""
    rows = [Row("Fault", f"{fault.code}: {fault.message}") for fault in loader.findings]
    if loader.passed:
        rows.append(Row("No sign of", ", ".join(loader.passed)))
    codes_by_reason = defaultdict(list)
    for unchecked in loader.not_checked:
        codes_by_reason[unchecked.message].append(unchecked.code)
    for reason, codes in codes_by_reason.items():
        rows.append(Row("Not checked", f"{', '.join(codes)}: {reason}"))
    return rows


def help_rows(loader: LoaderProfile) -> list[Row]:
    """Returns the rows on what would help."""
    rows: list[Row] = []
    for fix in loader.fixes:
        gain = f"{fix.gain:.2f}× as fast (95%: {fix.gain_low:.2f} to {fix.gain_high:.2f}), with your step emulated"
        rows.append(Row("Or just" if rows else "Change", f"{fix.change} at {fix.line}: {gain}"))
    last_change_by_reason = {avoid.reason: avoid.change for avoid in loader.avoid}
    for reason, change in last_change_by_reason.items():
        rows.append(Row("Avoid", f"{change}: {reason}"))
    if loader.no_gain:
        rows.append(Row("Also tried", f"with no clear gain: {'; '.join(dict.fromkeys(loader.no_gain))}"))
    if loader.not_tried:
        rows.append(Row("Not tried", f"other settings, as {loader.not_tried}"))
    if loader.advise:
        rows.append(Row(NEXT, f"decoding takes much of the time, so run `{loader.advise}`"))
    return rows


def note_rows(loader: LoaderProfile) -> list[Row]:
    return [Row("Note", note) for note in dict.fromkeys(loader.notes)]


def format_profile(profile: Profile) -> str:
    """Returns the whole text for the terminal."""
    paragraphs = [opening(profile)]
    for loader in profile.loaders:
        rows = time_rows(loader) + _stage_table(loader) + data_rows(loader) + help_rows(loader) + note_rows(loader)
        paragraphs.append(f"{title(loader)}\n{verdict(loader)}")
        paragraphs.append("\n".join(map(_format_row, rows)))
    paragraphs += [textwrap.fill(note, WIDTH, break_long_words=False) for note in profile.notes]
    return "\n\n".join(paragraphs)


def _stage_table(loader: LoaderProfile) -> list[Row]:
    stages = [stage for stage in stage_rows(loader) if stage.share >= SMALLEST_STAGE]
    width = max((len(stage.name) for stage in stages), default=0)
    rows: list[Row] = []
    for stage in stages:
        label = "" if rows else "Each sample"
        rows.append(Row(label, f"{stage.name:{width}} {stage.ms:>8} ms {stage.share:4.0%}"))
    return rows


def _format_row(row: Row) -> str:
    label = f"  {row.label}".ljust(LABEL_WIDTH)
    indent = " " * LABEL_WIDTH
    if row.label == NEXT:  # the command gets one line of its own, however long, so that it can be copied
        sentence, _, command = row.text.removesuffix("`").partition(" `")
        return f"{label}{sentence}\n{indent}{command}"
    return textwrap.fill(
        row.text,
        WIDTH,
        initial_indent=label,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _ms(value: float) -> str:
    if value >= 10:
        return f"{value:,.0f}"
    if value >= 1:
        return f"{value:.1f}"
    return f"{value:.2f}"


def _count(number: int, singular: str, plural: str) -> str:
    return f"{number:,} {singular if number == 1 else plural}"
