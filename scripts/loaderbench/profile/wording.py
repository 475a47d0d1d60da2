"""A profile in words, for the terminal and the page."""

import sys
import textwrap
from collections import defaultdict
from contextlib import suppress

from loaderbench.profile.types import Ending, Limit, LoaderProfile, Profile
from loaderbench.report.phrases import format_duration, format_rate
from loaderbench.schema.cell import format_workers

WIDTH, LABEL = 116, 15
SMALLEST_STAGE = 0.005  # of a sample's time, to have a line in the terminal
NONE_FOUND = "No DataLoader was found."
ENDINGS = {
    Ending.STOPPED: "and then stopped it",
    Ending.FINISHED: "until it finished",
    Ending.FAILED: "until it failed",
    Ending.INTERRUPTED: "until it was interrupted",
}
LIMITS = {Limit.COMPUTING: "busy computing", Limit.CORES: "short of CPU", Limit.STORAGE: "waiting on storage"}


def say(text: str) -> None:
    with suppress(OSError):  # the terminal may have been closed
        print(f"loaderbench: {text}", file=sys.stderr, flush=True)


def opening(profile: Profile) -> str:
    if not profile.loaders:
        return NONE_FOUND + f" The script failed with status {profile.exit_status}." * (profile.ending == Ending.FAILED)
    text = f"Watched {profile.script} for {format_duration(profile.watched_s)} on {_count(profile.cores, 'core')}"
    return (
        f"{text}, {ENDINGS[profile.ending]}{f' with status {profile.exit_status}' * (profile.ending == Ending.FAILED)}."
    )


def title(loader: LoaderProfile) -> str:
    parts = [loader.dataset, *[f"batch {loader.batch_size}"] * bool(loader.batch_size)]
    parts.append(format_workers(loader.num_workers).replace(" ", " persistent " if loader.persistent_workers else " "))
    parts += [f"{loader.ranks} ranks"] * (loader.ranks > 1)
    return f"{loader.role.capitalize()} loader at {loader.line} ({', '.join(parts)})"


def verdict(loader: LoaderProfile) -> str:
    if loader.waiting_fraction is None:
        return "Too few steps were seen to time it; raise --budget."
    if loader.is_bottleneck is None:
        return f"Its thread waits for data {loader.waiting_fraction:.0%} of the time."
    waits = f"The {'GPU' if loader.timed_on_gpu else 'loop'} waits for data {loader.waiting_fraction:.0%} of the time"
    return f"{waits}: the loader is {'' if loader.is_bottleneck else 'not '}the bottleneck."


def time_rows(loader: LoaderProfile) -> list[tuple[str, str]]:
    rows = []
    if loader.samples_per_s:
        seen = f"{_count(loader.batches, 'batch', 'batches')} in {_count(loader.epochs, 'epoch')}"
        rows.append(
            (
                "Speed",
                f"{format_rate(loader.samples_per_s)} samples/s, over {seen} and {format_duration(loader.seconds)}",
            )
        )
    if loader.step_ms is not None and loader.wait_ms is not None:
        rows.append(("Each step", f"{_ms(loader.wait_ms)} ms waiting, {_ms(loader.step_ms)} ms in your code"))
    share = f", {loader.epoch_start_s / loader.epoch_s:.0%} of an epoch" if loader.epoch_s else ""
    rows.append(("Epoch start", format_duration(loader.epoch_start_s) + share))
    if workers := loader.workers:
        parts = [f"{workers.computing:.0%} computing"]
        parts += [] if workers.queueing is None else [f"{workers.queueing:.0%} queueing for a core"]
        parts.append(f"{workers.blocked:.0%} blocked")
        if loader.num_workers and loader.is_bottleneck is False:
            rows.append(("Workers", f"at work {workers.busy:.0%} of the time: {', '.join(parts)}"))
        else:
            rows.append(
                ("Workers" if loader.num_workers else "Loading", f"{LIMITS[workers.limit]}: {', '.join(parts)}")
            )
    return rows


def stage_rows(loader: LoaderProfile) -> list[tuple[str, str, float]]:
    """Each one's name, its milliseconds, and its share."""
    total = sum(stage.ms_per_sample for stage in loader.stages)
    return [(stage.name, f"{stage.ms_per_sample:.3f}", stage.ms_per_sample / total) for stage in loader.stages]


def data_rows(loader: LoaderProfile) -> list[tuple[str, str]]:
    rows = [("Fault", f"{fault.code}: {fault.message}") for fault in loader.findings]
    rows += [("No sign of", ", ".join(loader.passed))] * bool(loader.passed)
    by_reason = defaultdict(list)
    for each in loader.not_checked:
        by_reason[each.message].append(each.code)
    return rows + [("Not checked", f"{', '.join(codes)}: {reason}") for reason, codes in by_reason.items()]


def help_rows(loader: LoaderProfile) -> list[tuple[str, str]]:
    rows: list[tuple[str, str]] = []
    for fix in loader.fixes:
        gain = f"{fix.gain:.2f}× as fast (95%: {fix.gain_low:.2f} to {fix.gain_high:.2f}), with your step emulated"
        rows.append(("Or just" if rows else "Change", f"{fix.change} at {fix.line}: {gain}"))
    rows += [("Avoid", f"{change}: {reason}") for reason, change in {a.reason: a.change for a in loader.avoid}.items()]
    rows += [("Also tried", f"with no clear gain: {'; '.join(dict.fromkeys(loader.no_gain))}")] * bool(loader.no_gain)
    rows += [("Not tried", f"other settings, as {loader.not_tried}")] * bool(loader.not_tried)
    return rows + [("Next", f"decoding takes much of the time, so run `{loader.advise}`")] * bool(loader.advise)


def note_rows(loader: LoaderProfile) -> list[tuple[str, str]]:
    return [("Note", note) for note in dict.fromkeys(loader.notes)]


def text(profile: Profile) -> str:
    blocks = [opening(profile)]
    for loader in profile.loaders:
        shown = [row for row in stage_rows(loader) if row[2] >= SMALLEST_STAGE]
        width = max((len(name) for name, _, _ in shown), default=0)
        stages = [f"{name:{width}} {ms:>8} ms {share:4.0%}" for name, ms, share in shown]
        rows = time_rows(loader) + [("" if place else "Each sample", line) for place, line in enumerate(stages)]
        rows += data_rows(loader) + help_rows(loader) + note_rows(loader)
        blocks += [f"{title(loader)}\n{verdict(loader)}", "\n".join(_row(*row) for row in rows)]
    return "\n\n".join([*blocks, *(textwrap.fill(note, WIDTH, break_long_words=False) for note in profile.notes)])


def _row(label: str, content: str) -> str:
    if label == "Next":  # a command is copied whole
        return f"  {label:{LABEL - 2}}" + content.removesuffix("`").replace(" `", "\n" + " " * LABEL, 1)
    indents = {"initial_indent": f"  {label:{LABEL - 2}}", "subsequent_indent": " " * LABEL}
    return textwrap.fill(content, WIDTH, break_long_words=False, break_on_hyphens=False, **indents)  # type: ignore[arg-type]


def _ms(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2f}" if value < 1 else f"{value:.1f}"


def _count(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"
