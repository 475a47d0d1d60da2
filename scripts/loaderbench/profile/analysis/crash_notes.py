"""The notes on a script that has failed: where it did, and what its batches show of the cause."""

from loaderbench.profile.agent.events.crash_events import Crash, OutOfRange
from loaderbench.profile.analysis.field_kinds import Kind, of_kind
from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.analysis.recording import Recording
from loaderbench.profile.checks.outcomes import relative_place

IGNORED_LABEL = -100  # torch's default
GPU_ERRORS = ("RuntimeError", "AcceleratorError")


def crash_notes(recording: Recording, loaders: list[Loader]) -> list[str]:
    crashes = sorted(recording.all(Crash), key=lambda crash: crash.at)  # other ranks fail because the first has
    crash = next((crash for crash in crashes if not crash.is_in_worker), None)
    if crash is None:
        return []
    if crash.is_from_worker:
        in_workers = [other for other in crashes if other.is_in_worker and other.error == crash.error]
        crash = next(iter(in_workers), crash)
    note = f"The script failed with {crash.error}"
    if crash.place:
        note += f" at {relative_place(crash.place)}"
    if crash.sample is not None:
        note += f", while its Dataset read the sample with index {crash.sample}"
    labels = _label_ranges(loaders)
    out_of_range = recording.all(OutOfRange)
    if out_of_range:
        return [f"{note}. {_explain(out_of_range[0], labels)}"]
    if crash.error in GPU_ERRORS and crash.sample is None and len(crash.output_counts) == len(labels) == 1:
        [count] = crash.output_counts
        [(lowest, highest)] = labels.values()
        if count > 1 and (lowest < 0 or highest >= count):
            seen = f"The labels go from {lowest} to {highest}, and the model's last layer has {count} outputs"
            return [f"{note}. {seen}. If those are its classes, the labels must go from 0 to {count - 1}."]
    return [f"{note}."]


def _label_ranges(loaders: list[Loader]) -> dict[str, tuple[int, int]]:
    """Returns the lowest and highest label of each field of labels, over all loaders."""
    labels: dict[str, set[int]] = {}
    for loader in loaders:
        for field in of_kind(loader.fields, Kind.LABELS):
            labels.setdefault(field.name, set()).update(set(field.label_counts) - {IGNORED_LABEL})
    return {name: (min(seen), max(seen)) for name, seen in labels.items() if seen}


def _explain(event: OutOfRange, labels: dict[str, tuple[int, int]]) -> str:
    allowed = f"which allows 0 to {event.size - 1}"
    if event.is_embedding:
        seen = f"The ids in that batch go from {event.lowest} to {event.highest}"
        remedy = "Make the embedding as large as the vocabulary, with any added tokens, or as the longest sequence."
        if event.lowest < 0:
            remedy = "Pad the inputs with a real id; a negative one is only for labels."
        return f"{seen}, but the embedding has {event.size} rows, {allowed}. {remedy}"
    seen = f"The labels in that batch go from {event.lowest} to {event.highest}"
    if event.lowest < 0:
        remedy = f"If {event.lowest} means that there is no label, give the loss `ignore_index={event.lowest}`."
    elif event.lowest > 0 and (1, event.size) in labels.values():
        remedy = "No label 0 was seen, so they seem to start at 1: subtract 1 from them."
    elif event.highest == 255:
        remedy = "If 255 means that there is no label, give the loss `ignore_index=255`; otherwise map it to its class."
    else:
        remedy = "Give the model an output for each class, and number the classes from 0 with no gaps."
    return f"{seen}, but the model has {event.size} outputs, {allowed}. {remedy}"
