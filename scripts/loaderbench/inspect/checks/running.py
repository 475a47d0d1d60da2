"""Running the checks of a surveyed dataset, and recording how much each one covered."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import combinations

from loaderbench.errors import UserError
from loaderbench.inspect.checks.comparing import Comparer
from loaderbench.inspect.checks.effort import Effort
from loaderbench.inspect.checks.findings import Code, Finding, RepeatSorter, missing_classes, splits_with_classes
from loaderbench.inspect.checks.ledger import Ledger, Part
from loaderbench.inspect.checks.listing import ListedSplit, Lister, split_names
from loaderbench.inspect.checks.split_pairs import must_be_apart
from loaderbench.inspect.survey import Survey

CHECKS = (Code.IN_TWO_SPLITS, Code.UNDER_TWO_LABELS, Code.CLASS_MISSING)


class Status(StrEnum):
    FOUND = "found"
    PASSED = "passed"
    PARTLY_CHECKED = "partly checked"  # and nothing was found in that part
    NOT_CHECKED = "not checked"


@dataclass
class Checked:
    effort: Effort
    reasons: dict[Code, str]  # why a check was not made
    splits: list[ListedSplit] = field(default_factory=list)
    unreadable: int = 0
    findings: list[Finding] = field(default_factory=list)

    @property
    def samples(self) -> int:
        return sum(split.samples for split in self.splits)

    @property
    def compared(self) -> int:
        """The number of samples that have all been compared with each other."""
        return sum(split.compared for split in self.splits)

    @property
    def is_estimate(self) -> bool:
        return any(split.is_estimate or split.fault for split in self.splits)

    @property
    def is_complete(self) -> bool:
        return bool(self.splits) and not self.is_estimate and self.compared == self.samples

    def status(self, check: Code) -> Status:
        if any(finding.code == check for finding in self.findings):
            return Status.FOUND
        if check in self.reasons:
            return Status.NOT_CHECKED
        if check == Code.CLASS_MISSING:
            all_known = all(split.has_all_classes for split in splits_with_classes(self.splits))
            is_complete = all_known and not any(split.fault for split in self.splits)
        else:
            is_complete = self.is_complete
        return Status.PASSED if is_complete else Status.PARTLY_CHECKED


def check_dataset(survey: Survey, effort: Effort) -> Checked:
    checked = Checked(effort, reasons=_inapplicable_checks(survey))
    if len(checked.reasons) == len(CHECKS):
        return checked
    try:
        with closing(Ledger()) as ledger:
            checked.splits = Lister(survey, ledger, effort).list_splits()
            _compare(survey, ledger, checked)
    except sqlite3.OperationalError as error:
        raise UserError(f"the checks' temporary file failed ({error}); set TMPDIR to a folder with room") from None
    if Code.CLASS_MISSING not in checked.reasons:
        checked.findings += missing_classes(checked.splits)
    checked.reasons = _checks_without_evidence(checked) | checked.reasons
    return checked


def _compare(survey: Survey, ledger: Ledger, checked: Checked) -> None:
    comparer = Comparer(survey.tree, ledger, checked.effort)
    if survey.packed:  # its rows were hashed while they were listed
        ledger.find_repeats()
    else:
        comparer.hash_suspects(Part.START)
        comparer.hash_suspects(Part.WHOLE)
        comparer.mark_blanks(ledger.find_repeats(), survey.source.medium)
    for number, count in ledger.count_settled().items():
        checked.splits[number].compared = count
    checked.unreadable = len(comparer.unreadable) + sum(split.unreadable for split in checked.splits)
    sorter = RepeatSorter(checked.splits, has_links=not (survey.packed or survey.tree.remote))
    checked.findings = sorter.findings_of(ledger.repeats())


def _inapplicable_checks(survey: Survey) -> dict[Code, str]:
    """Returns the checks that make no sense for this dataset, each with the reason."""
    reasons = {}
    names = split_names(survey)
    if len(names) == 1:
        reasons[Code.IN_TWO_SPLITS] = "only one split was found"
        reasons[Code.CLASS_MISSING] = "only one split was found"
    elif not _has_pair_to_compare(names):
        reasons[Code.IN_TWO_SPLITS] = "by their names, these splits may share samples"
    if not survey.labelled:
        reasons[Code.UNDER_TWO_LABELS] = "no classes are read"
        reasons[Code.CLASS_MISSING] = "no classes are read"
    elif survey.source.task == "detection":
        reasons[Code.UNDER_TWO_LABELS] = "boxes are not compared"
    return reasons


def _checks_without_evidence(checked: Checked) -> dict[Code, str]:
    """Returns the checks for which too little could be listed, each with the reason."""
    reasons = {}
    if not _has_pair_to_compare([split.name for split in checked.splits if split.samples]):
        reasons[Code.IN_TWO_SPLITS] = "no two splits could be listed"
    if not checked.compared:
        reasons[Code.IN_TWO_SPLITS] = "no samples were compared"
        reasons[Code.UNDER_TWO_LABELS] = "no samples were compared"
    labelled = splits_with_classes(checked.splits)
    if len(labelled) < 2:
        reasons[Code.CLASS_MISSING] = "no two splits with labels were listed"
    elif not any(split.has_all_classes for split in labelled):
        reasons[Code.CLASS_MISSING] = "no split was listed to its end"
    return reasons


def _has_pair_to_compare(names: list[str]) -> bool:
    return any(must_be_apart(one, other) for one, other in combinations(names, 2))
