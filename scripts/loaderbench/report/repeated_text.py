"""The doubt about a rate that a tokenizer reached on documents which it had already seen."""

from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.records import Record, RunResult
from loaderbench.schema.rows import CellRow
from loaderkit.media.text import race


def repeated_text(cell: CellRow, records: list[Record[RunResult]]) -> list[Finding]:
    """Return a doubt if the cell's runs went past their first epoch with a library that gains by caching words."""
    has_repeated = any(record.result.window.whole_epochs for record in records)
    if not (has_repeated and race.gains_from_repeats(cell.transform_steps)) or cell.bottleneck == "consumer":
        return []
    message = "may be too high for new text: its runs read the documents several times, and the tokenizer caches words"
    return [Finding(Code.REPEATED_TEXT, message)]
