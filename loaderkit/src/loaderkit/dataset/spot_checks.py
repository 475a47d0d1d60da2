"""Checking some of a listed dataset's files before a loader starts, so that it starts only if few are unreadable."""

import random
import sys
from collections.abc import Iterator

from loaderkit.dataset.faults import FaultLog
from loaderkit.dataset.left_out import is_allowed
from loaderkit.dataset.loose_files import original_locations
from loaderkit.dataset.manifest import Dataset
from loaderkit.errors import Unreadable
from loaderkit.files.s3_download import read_object
from loaderkit.media.medium import medium_of
from loaderkit.parallel import batched, cores, in_processes

FILES_IN_A_TASK = 16


def check_before_start(dataset: Dataset, log: FaultLog, in_bucket: bool) -> None:
    """Raises if too many of the dataset's files are known to be unreadable, or if more spot checks show that.

    `in_bucket` says that its files are read from the user's bucket, and not from local copies.
    """
    left_out = log.left_out
    recorded = log.unreadable.current()
    looks_bad = left_out.spot_failures and not is_allowed(
        left_out.spot_failures, left_out.spot_checked, log.max_unreadable
    )
    if not (recorded or looks_bad):
        return
    checker = _Checker(dataset, original_locations(dataset, in_bucket))
    _forget_the_readable(checker, log, set(recorded))
    log.require_few()
    if looks_bad:
        _check_until_clear(checker, log)


class _Checker:
    def __init__(self, dataset: Dataset, locations: list[str]) -> None:
        self.locations = locations  # by the samples' ids
        self._dataset = dataset
        self._entries = dataset.indexed()
        self._medium = medium_of(dataset.medium)

    def faults_of(self, sample_ids: list[int]) -> Iterator[tuple[str, str | None]]:
        """Yields each sample's location, and why it is unreadable or None. They are checked on every core."""
        with in_processes(self._check_all, cores()) as run:
            for results in run(batched(sample_ids, lambda: FILES_IN_A_TASK)):
                yield from results

    def _check_all(self, sample_ids: list[int]) -> list[tuple[str, str | None]]:
        return [(self.locations[sample_id], self._fault_of(sample_id)) for sample_id in sample_ids]

    def _fault_of(self, sample_id: int) -> str | None:
        entry = self._entries[sample_id]
        try:
            data = _read(self.locations[sample_id])
            self._medium.load(data, entry.target, (entry.width, entry.height), self._dataset, decode=True)
        except Unreadable as error:
            return str(error)
        except OSError as error:
            return str(error.strerror)
        return None


def _read(location: str) -> bytes:
    if location.startswith("s3://"):
        return read_object(location)
    with open(location, "rb") as file:  # noqa: PTH123
        return file.read()


def _forget_the_readable(checker: _Checker, log: FaultLog, recorded: set[str]) -> None:
    """Removes files from the log that are readable again, as after they were repaired or their disk came back."""
    if not recorded:
        return
    sample_ids = [sample_id for sample_id, location in enumerate(checker.locations) if location in recorded]
    unreadable = {location for location, fault in checker.faults_of(sample_ids) if fault}
    for location in recorded - unreadable:
        log.unreadable.remove(location)


def _check_until_clear(checker: _Checker, log: FaultLog) -> None:
    """Checks random files until their failure rate is within the limit. `log.report` raises if too many fail."""
    checked = log.left_out.spot_checked
    failures = log.left_out.spot_failures
    if checked >= log.left_out.total:
        return
    noun = log.source.traits.noun
    print(f"{failures:,} of {checked:,} random {noun}s can't be read, so more are checked", file=sys.stderr)
    count = len(checker.locations)
    for location, fault in checker.faults_of(random.Random(1).sample(range(count), count)):
        checked += 1
        if fault:
            failures += 1
            log.report(location, fault, consequence=None)
        if is_allowed(failures, checked, log.max_unreadable):
            return
