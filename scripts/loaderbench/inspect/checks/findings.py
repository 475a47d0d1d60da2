"""Drawing the findings from the repeated samples and from each split's classes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import combinations
from typing import NamedTuple

from loaderbench.inspect.checks.blanks import TINY_BYTES
from loaderbench.inspect.checks.ledger import Occurrence, Repeat
from loaderbench.inspect.checks.listing import ListedSplit
from loaderbench.inspect.checks.split_pairs import must_be_apart, roles_of_split

MOST_EXAMPLES = 3
MOST_PLACES = 4  # in one example


class Code(StrEnum):
    IN_TWO_SPLITS = "in_two_splits"
    UNDER_TWO_LABELS = "under_two_labels"
    CLASS_MISSING = "class_missing"
    # The rest are notes, as they may well be harmless or meant.
    BLANK_REPEATS = "blank_repeats"
    LIST_REPEATS_SPLIT = "list_repeats_split"
    OTHER_CLASSES = "other_classes"


NOTES = (Code.BLANK_REPEATS, Code.LIST_REPEATS_SPLIT, Code.OTHER_CLASSES)


class Sameness(StrEnum):
    PATH = "path"
    LINK = "link"
    COPY = "copy"


class Place(NamedTuple):
    path: str
    split: str
    label: str | None


@dataclass
class Finding:
    code: Code
    splits: list[str]
    count: int = 0  # of different contents, or of classes
    samples: Counter[str] = field(default_factory=Counter)  # that have those contents, by their split
    sameness: Counter[Sameness] = field(default_factory=Counter)
    examples: list[list[Place]] = field(default_factory=list)  # each lists where one content is
    classes: list[str] = field(default_factory=list)


class RepeatSorter:
    """Sorts the repeated contents into findings. `has_links` says whether samples of one identity are links."""

    def __init__(self, splits: list[ListedSplit], has_links: bool) -> None:
        self.splits = splits
        self.has_links = has_links
        self._by_pair: dict[tuple[int, int], Finding] = {}
        self._two_labels = Finding(Code.UNDER_TWO_LABELS, [])
        self._blanks = Finding(Code.BLANK_REPEATS, [])

    def findings_of(self, repeats: Iterable[Repeat]) -> list[Finding]:
        for repeat in repeats:
            self._sort(repeat)
        overlaps = [self._by_pair[pair] for pair in sorted(self._by_pair)]
        for overlap in overlaps:
            # A table such as labels.csv may list the samples of train.csv again, and then is no split.
            if overlap.sameness[Sameness.PATH] and not all(map(roles_of_split, overlap.splits)):
                overlap.code = Code.LIST_REPEATS_SPLIT
        return [finding for finding in (*overlaps, self._two_labels, self._blanks) if finding.count]

    def _sort(self, repeat: Repeat) -> None:
        by_split: dict[int, list[Occurrence]] = {}
        for occurrence in repeat.occurrences:
            by_split.setdefault(occurrence.split, []).append(occurrence)
        pairs = [
            (one, other)
            for one, other in combinations(by_split, 2)
            if must_be_apart(self.splits[one].name, self.splits[other].name)
        ]
        conflicting = self._with_different_labels(by_split)

        has_one_name = len({occurrence.name for occurrence in repeat.occurrences}) == 1  # which is never by chance
        if (repeat.is_blank or repeat.size < TINY_BYTES) and not has_one_name:
            if pairs or conflicting:
                self._add(self._blanks, repeat.occurrences, repeat.occurrences)
            return
        for one, other in pairs:
            names = [self.splits[one].name, self.splits[other].name]
            overlap = self._by_pair.setdefault((one, other), Finding(Code.IN_TWO_SPLITS, names))
            self._add(overlap, by_split[one] + by_split[other], [by_split[one][0], by_split[other][0]])
        if conflicting:
            self._add(self._two_labels, repeat.occurrences, conflicting)

    def _with_different_labels(self, by_split: dict[int, list[Occurrence]]) -> list[Occurrence]:
        """Returns an occurrence for each of a content's labels if it has several, or else an empty list."""
        by_class: dict[str, Occurrence] = {}
        for occurrences in by_split.values():
            for occurrence in occurrences:
                name = self._class_of(occurrence)
                if name is not None:
                    by_class.setdefault(name, occurrence)
        if len(by_class) > 1:
            return list(by_class.values())
        # Labels whose names aren't known can still be compared within their split.
        return next((occurrences for occurrences in by_split.values() if len(occurrences) > 1), [])

    def _class_of(self, occurrence: Occurrence) -> str | None:
        names = self.splits[occurrence.split].class_names
        return None if names is None or occurrence.label is None else names[occurrence.label]

    def _add(self, finding: Finding, counted: list[Occurrence], shown: list[Occurrence]) -> None:
        finding.count += 1
        finding.sameness[self._sameness(shown[0], shown[1])] += 1
        for occurrence in counted:
            split = self.splits[occurrence.split].name
            finding.samples[split] += occurrence.samples
            if split not in finding.splits:
                finding.splits.append(split)
        example = [Place(one.name, self.splits[one.split].name, self._class_of(one)) for one in shown[:MOST_PLACES]]
        finding.examples = sorted([*finding.examples, example], key=lambda places: places[0].path)[:MOST_EXAMPLES]

    def _sameness(self, one: Occurrence, other: Occurrence) -> Sameness:
        if one.name == other.name:
            return Sameness.PATH
        return Sameness.LINK if self.has_links and one.identity == other.identity else Sameness.COPY


def splits_with_classes(splits: list[ListedSplit]) -> list[ListedSplit]:
    """Returns the splits that should all have the same classes. A test split with no labels is not among them."""
    labelled = [split for split in splits if split.has_labels and roles_of_split(split.name)]
    return [split for split in labelled if split.per_class or not split.has_all_classes]


def missing_classes(splits: list[ListedSplit]) -> list[Finding]:
    """Returns a finding for each split that lacks a class which another split has."""
    labelled = splits_with_classes(splits)
    findings = []
    for split in labelled:
        elsewhere: set[str] = set().union(*(other.per_class for other in labelled if other is not split))
        missing = sorted(elsewhere - set(split.per_class))
        if not missing or not split.has_all_classes:
            continue
        # Few-shot learning and re-identification give each split its own classes.
        code = Code.OTHER_CLASSES if elsewhere.isdisjoint(split.per_class) else Code.CLASS_MISSING
        findings.append(Finding(code, [split.name], count=len(missing), classes=missing))
    return findings
