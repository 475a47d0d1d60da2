"""A loader's tokens: its inputs, its targets, and which of those count in the loss."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from loaderbench.profile.agent.events.text_events import HeldTexts, LossTargets, Vocabulary
from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.analysis.padding import Sequences, are_alike, token_sequences
from loaderbench.profile.analysis.recording import Event, Recording

TARGET_NAME = re.compile(r"label|target|tgt|trg|\by\b", re.IGNORECASE)
OTHER_NAME = re.compile(r"position|type|segment|length|offset|index|word_ids|seq_idx", re.IGNORECASE)
COPY_AGREEMENT = 0.9  # from this share of equal tokens on, the targets are a copy of the inputs
SHORTEST_ROW = 5


@dataclass(frozen=True)
class Tokens:
    fields: list[Sequences]  # the first has the inputs
    vocabularies: dict[str, Vocabulary]  # by the field's name
    losses: list[LossTargets]  # those with a target for each token
    has_one_label_per_row: bool
    typical_words: int | None  # of the texts that the script holds, if no tokenizer was found

    @property
    def inputs(self) -> Sequences:
        return self.fields[0]

    @cached_property
    def targets(self) -> Sequences | None:
        """The field that the model is to predict: by its name, or else the last."""
        others = self.fields[1:]
        named = [sequences for sequences in others if TARGET_NAME.search(sequences.field.name)]
        unnamed = [sequences for sequences in others if "'" not in sequences.field.name]
        with_ignored = [sequences for sequences in others if sequences.field.values.min() < 0]
        candidates = with_ignored or named or unnamed
        return candidates[-1] if candidates else None

    @property
    def are_aligned(self) -> bool:
        """Whether there is one target for each position of the inputs."""
        if not self.targets or self.inputs.is_transposed != self.targets.is_transposed:
            return False
        return are_alike(self.inputs.field, self.targets.field)

    @cached_property
    def shift(self) -> int | None:
        """By how many positions the targets are ahead of the inputs, if they are a copy of them."""
        if not self.targets or not self.are_aligned:
            return None
        for shift in (0, 1):
            matches = []
            for source, target in zip(self.inputs.rows, self.targets.rows, strict=False):
                expected = source.values[shift:]
                labels = target.values[: len(expected)]
                matches.append((labels == expected)[labels >= 0])
            agreement = np.concatenate(matches)
            if agreement.size and agreement.mean() >= COPY_AGREEMENT:
                return shift
        return None

    @property
    def ignored_ids(self) -> set[int]:
        """The ids that every loss that was seen is told to ignore."""
        ids = {loss.ignore_index for loss in self.losses}
        return ids if len(ids) == 1 else set()

    def counts(self, values: np.ndarray) -> np.ndarray:
        """Returns for each of these targets whether it counts in the loss."""
        return (values >= 0) & ~np.isin(values, list(self.ignored_ids))

    def vocabulary_of(self, sequences: Sequences) -> Vocabulary | None:
        return self.vocabularies.get(sequences.field.name)


def tokens_of(loader: Loader, recording: Recording) -> Tokens | None:
    """Returns the loader's tokens, or None if its batches have none."""
    fields = []
    for sequences in token_sequences(loader.fields):
        is_long_enough = max((row.width for row in sequences.rows), default=0) >= SHORTEST_ROW
        if is_long_enough and not OTHER_NAME.search(sequences.field.name):
            fields.append(sequences)
    if not fields:
        return None
    fields.sort(key=lambda sequences: bool(TARGET_NAME.search(sequences.field.name)))
    vocabularies = {event.field: event for event in reversed(events_of(loader, recording, Vocabulary))}
    rows = len(fields[0].batches[0])
    losses = [loss for loss in events_of(loader, recording, LossTargets) if loss.targets > 2 * rows]
    return Tokens(
        fields=fields,
        vocabularies=vocabularies,
        losses=losses,
        has_one_label_per_row=any(field.row_shape == () for field in loader.fields),
        typical_words=next((texts.typical_words for texts in events_of(loader, recording, HeldTexts)), None),
    )


def events_of(loader: Loader, recording: Recording, kind: type[Event]) -> list[Event]:
    """Returns the events of one kind whose `epoch` is one of the loader's."""
    events = []
    for pid in {epoch.pid for epoch in loader.epochs}:
        numbers = {epoch.start.number for epoch in loader.epochs if epoch.pid == pid}
        events += [event for event in recording.of_process(kind, pid) if event.epoch in numbers]  # type: ignore[attr-defined]
    return events
