"""The rows on what would make a loader faster."""

from loaderbench.profile.output.rows import NEXT, Row
from loaderbench.profile.tuning.results import Batches, Fix
from loaderbench.profile.types import LoaderProfile

BATCHES = {
    Batches.SAME: "; the batches are the same",
    Batches.CLOSE: "; the batches are the same, to about one level of 255 in the pixels",
    Batches.NOT_COMPARED: "",  # a note says why
}


def describe_gain(fix: Fix) -> str:
    """Returns the gain with its interval, unless both bounds were capped at the gain of ending all waiting."""
    if fix.gain_low == fix.gain_high:
        return f"up to {fix.gain:.2f}× as fast, which would end the waiting"
    return f"{fix.gain:.2f}× as fast (95%: {fix.gain_low:.2f} to {fix.gain_high:.2f})"


def help_rows(loader: LoaderProfile) -> list[Row]:
    """Returns the rows on what would help."""
    rows: list[Row] = []
    for fix in loader.fixes:
        gain = f"{describe_gain(fix)}, with your step emulated"
        rows.append(Row("Or just" if rows else "Change", f"{fix.change} at {fix.line}: {gain}{BATCHES[fix.batches]}"))
    last_change_by_reason = {avoid.reason: avoid.change for avoid in loader.avoid}
    for reason, change in last_change_by_reason.items():
        rows.append(Row("Avoid", f"{change}: {reason}"))
    if loader.no_gain:
        in_the_best = loader.fixes[0].change.split(", ") if loader.fixes else []
        changes = [f"{change} alone" if change in in_the_best else change for change in dict.fromkeys(loader.no_gain)]
        rows.append(Row("Also tried", f"with no clear gain: {'; '.join(changes)}"))
    if loader.not_tried:
        rows.append(Row("Not tried", f"other settings, as {loader.not_tried}"))
    if loader.advise:
        rows.append(Row(NEXT, f"another loader may do this work on images faster, so run `{loader.advise}`"))
    return rows
