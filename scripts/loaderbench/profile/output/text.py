"""A profile in words. The terminal shows `format_profile`, and the page uses the same sentences and rows."""

import sys
import textwrap
from contextlib import suppress

from loaderbench.profile.output import field_table, patch_text
from loaderbench.profile.output.data_rows import data_rows, fault_heading, fault_texts
from loaderbench.profile.output.help_rows import help_rows
from loaderbench.profile.output.rows import NEXT, WIDTH, Row, format_count, name_of
from loaderbench.profile.output.time_rows import line_table, sample_rows, stage_table, time_rows
from loaderbench.profile.types import BOTTLENECK, Ending, LoaderProfile, Profile
from loaderbench.report.phrases import format_duration
from loaderbench.schema.cell import format_workers

LABEL_WIDTH = 15
NONE_FOUND = "No DataLoader was found."
ENDINGS = {
    Ending.STOPPED: "and then stopped it",
    Ending.FINISHED: "until it finished",
    Ending.FAILED: "until it failed",
    Ending.INTERRUPTED: "until it was interrupted",
    Ending.GAVE_UP: "and stopped it, as its first batch came too late",
}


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
    if not profile.watched_s:
        return f"Watched {profile.script} {ending}."
    cores = format_count(profile.cores, "core", "cores")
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
    return f"{name_of(loader).capitalize()} at {loader.line} ({', '.join(parts)})"


def verdict(loader: LoaderProfile, ending: Ending = Ending.STOPPED) -> str:
    if ending == Ending.FAILED and loader.waiting_fraction is None:
        return f"The script failed after {format_count(loader.batches, 'batch', 'batches')} of it."
    if not loader.batches:
        return "The script had not read it yet."
    if loader.waiting_fraction is None:
        return "Too few steps were seen to time it" + ("; raise --budget." if ending == Ending.STOPPED else ".")
    waits = f"waits for data {loader.waiting_fraction:.0%} of the time"
    if loader.is_bottleneck is None:
        return f"Its thread {waits}."
    subject = "The GPU" if loader.timed_on_gpu else "The loop"
    conclusion = "the loader is the bottleneck" if loader.is_bottleneck else "the loader is not the bottleneck"
    if not loader.is_bottleneck and loader.waiting_fraction >= BOTTLENECK and loader.time_share is not None:
        share = "under 1%" if loader.time_share < 0.01 else f"{loader.time_share:.0%}"
        return f"{subject} {waits} here, but this is {share} of the script's time: {conclusion}."
    return f"{subject} {waits}: {conclusion}."


def note_rows(loader: LoaderProfile) -> list[Row]:
    return [Row("Note", note) for note in dict.fromkeys(loader.notes)]


def format_profile(profile: Profile) -> str:
    """Returns the whole text for the terminal."""
    paragraphs = [opening(profile)]
    if profile.loaders:
        paragraphs += _fault_paragraphs(profile) + field_table.paragraphs(profile)
    for loader in profile.loaders:
        rows = time_rows(loader) + stage_table(loader) + line_table(loader) + sample_rows(loader)
        rows += data_rows(loader) + help_rows(loader) + note_rows(loader)
        paragraphs.append(f"{title(loader)}\n{verdict(loader, profile.ending)}")
        paragraphs.append("\n".join(map(_format_row, rows)))
    paragraphs += patch_text.paragraphs(profile)
    paragraphs += [textwrap.fill(note, WIDTH, break_long_words=False) for note in profile.notes]
    return "\n\n".join(paragraphs)


def _fault_paragraphs(profile: Profile) -> list[str]:
    faults = fault_texts(profile)
    paragraphs = [fault_heading(profile) + (":" if faults else ".")]
    for fault in faults:
        heading = _wrapped(f"{fault.title} ({fault.where})", first_indent="  ", indent="    ")
        paragraphs.append(heading + "\n" + _wrapped(fault.message, first_indent="    ", indent="    "))
    return paragraphs


def _format_row(row: Row) -> str:
    label = f"  {row.label}".ljust(LABEL_WIDTH)
    indent = " " * LABEL_WIDTH
    if row.label == NEXT:  # the command gets one line of its own, however long, so that it can be copied
        sentence, _, command = row.text.removesuffix("`").partition(" `")
        return f"{label}{sentence}\n{indent}{command}"
    return _wrapped(row.text, first_indent=label, indent=indent)


def _wrapped(text: str, first_indent: str, indent: str) -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=first_indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
