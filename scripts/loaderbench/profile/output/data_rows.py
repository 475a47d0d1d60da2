"""The words on whether the data is right."""

from collections import defaultdict
from typing import NamedTuple

from loaderbench.profile.output.rows import Row, format_count, name_of
from loaderbench.profile.output.titles import TITLES
from loaderbench.profile.types import LoaderProfile, Profile


class FaultText(NamedTuple):
    title: str
    where: str  # its code and its loader
    message: str


def fault_texts(profile: Profile) -> list[FaultText]:
    """Returns all loaders' faults, in the order of TITLES, which has the gravest first."""
    faults = [(fault, loader) for loader in profile.loaders for fault in loader.findings]
    faults.sort(key=lambda pair: list(TITLES).index(pair[0].code))
    return [
        FaultText(TITLES[fault.code], f"{fault.code}, in the {name_of(loader)} at {loader.line}", fault.message)
        for fault, loader in faults
    ]


def fault_heading(profile: Profile) -> str:
    count = len(fault_texts(profile))
    if count:
        return f"{format_count(count, 'fault was', 'faults were')} found"
    return "No fault was found in what was checked"


def data_rows(loader: LoaderProfile) -> list[Row]:
    """Returns the rows on the checks that found no fault."""
    rows = []
    if loader.passed:
        rows.append(Row("No sign of", ", ".join(loader.passed)))
    codes_by_reason = defaultdict(list)
    for unchecked in loader.not_checked:
        codes_by_reason[unchecked.message].append(unchecked.code)
    for reason, codes in codes_by_reason.items():
        rows.append(Row("Not checked", f"{', '.join(codes)}: {reason}"))
    return rows
