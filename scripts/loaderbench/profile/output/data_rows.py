"""The rows on whether a loader's data is right."""

from collections import defaultdict

from loaderbench.profile.output.rows import Row
from loaderbench.profile.types import LoaderProfile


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
