"""The advice's warnings: reasons to doubt that the pick does on the whole dataset what it did on the sample."""

from loaderbench.advise.advice import ORIGINALS, WholeFacts
from loaderbench.advise.changes import about_of
from loaderbench.advise.costs import Costs, memory_for_data, sample_size
from loaderbench.advise.tokenizer_warnings import tokenizer_warnings
from loaderbench.report.caveats import TEXTS
from loaderbench.report.verdict import Ranking
from loaderbench.schema.findings import Code
from loaderbench.schema.jobs import AS_IS
from loaderbench.schema.rows import CellRow
from loaderkit.dataset.left_out import is_a_trace
from loaderkit.dataset.loose_files import reads_unchecked
from loaderkit.media.traits import TRAITS

FEW_CONVERTED = 0.05  # converted files hardly change a speed if they are at most this share of the sample


def warnings_for(pick: CellRow, ranking: Ranking, costs: Costs, whole: WholeFacts) -> list[str]:
    noun = TRAITS[whole.medium].noun
    warnings = [
        *_of_timing(pick),
        _of_unreadable_files(pick, noun),
        *pick.data_warnings,
        *tokenizer_warnings(pick),
        _of_partial_listing(whole),
        _of_converted_files(pick, whole.medium),
        _of_memory(pick, costs, whole),
        _of_small_sample(ranking),
    ]
    return [warning for warning in warnings if warning]


def _of_timing(pick: CellRow) -> list[str]:
    """Returns the caveats that a study would give for this cell.

    The caveat about short epochs is reworded, because the advice predicts an epoch of the whole dataset.
    """
    warnings = [text for code, text in TEXTS.items() if pick.has(code) and code != Code.EPOCH_RESTARTS]
    if pick.has(Code.EPOCH_RESTARTS):
        warnings.append(
            "the sample is too small to tell its steady rate from the start of an epoch, so your epoch may be "
            "shorter than predicted; a larger --samples would tell"
        )
    return warnings


def _of_unreadable_files(pick: CellRow, noun: str) -> str | None:
    if not pick.unreadable:
        return None
    if is_a_trace(pick.unreadable, pick.unreadable + sample_size(pick)):
        effect = "names them and leaves them out"
    else:
        effect = "stops at so many, unless you give make_loader a `max_unreadable`"
    return f"{pick.unreadable} {noun}(s) of the sample can't be read; the script {effect}"


def _of_partial_listing(whole: WholeFacts) -> str | None:
    if whole.counted != "at least":
        return None
    return "the bucket was listed only in part, so an epoch and a conversion may take much longer than this"


def _of_converted_files(pick: CellRow, medium: str) -> str | None:
    count = sum(pick.converted.values())
    if count <= FEW_CONVERTED * sample_size(pick):
        return None
    files = f"{count:,} {TRAITS[medium].noun}s ({', '.join(pick.converted)})"
    if _converts_as_it_reads(pick, medium):
        return f"{files} were converted each time that they were read, as they will be by the script"
    return f"{files} were measured as converted copies, and the time to make those is not counted"


def _converts_as_it_reads(pick: CellRow, medium: str) -> bool:
    """Whether the pick converts files in unusual formats each time it reads them, and needs no converted copies."""
    about = about_of(pick, medium)
    if not (about and TRAITS[medium].is_still and reads_unchecked(vars(about), pick.options)):
        return False
    return pick.shrink == ORIGINALS and pick.storage in ("local", AS_IS) and not pick.unpacked


def _of_memory(pick: CellRow, costs: Costs, whole: WholeFacts) -> str | None:
    if not pick.in_memory or costs.read_bytes <= memory_for_data(pick):
        return None
    needed_mb_s = pick.samples_per_s * costs.read_bytes / whole.samples / 1e6
    return (
        "the sample fits in memory and the whole dataset won't, so an epoch takes longer "
        f"unless the disk delivers {needed_mb_s:,.0f} MB/s; --cache cold measures that"
    )


def _of_small_sample(ranking: Ranking) -> str | None:
    labels = [standing.label for standing in ranking.standings if standing.open and standing.needs_larger_sample]
    if not labels:
        return None
    names = ", ".join(dict.fromkeys(labels))
    return f"{names} may do better than so small a sample shows; a larger --samples would tell"
