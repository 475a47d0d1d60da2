"""What a candidate costs in time, disk and memory, scaled from the race's sample to the whole dataset."""

from dataclasses import dataclass

from loaderbench.advise.advice import ORIGINALS, WholeFacts
from loaderbench.host.disk import format_bytes
from loaderbench.schema.jobs import AS_IS
from loaderbench.schema.rows import CellRow
from loaderbench.timing.page_cache import FITS


@dataclass
class Costs:
    conversion_s: float  # shrinking included
    shrink_s: float
    disk_bytes: float
    read_bytes: float  # in an epoch


def costs_of(cell: CellRow, whole: WholeFacts) -> Costs:
    scale = whole.samples / sample_size(cell)
    if cell.format == AS_IS:
        return Costs(conversion_s=0, shrink_s=0, disk_bytes=cell.converted_bytes * scale, read_bytes=whole.bytes)

    conversion_s = cell.conversion_s * scale if cell.converts else 0
    store_bytes = cell.store_bytes * scale if cell.converts else 0
    # Shards and buckets are first unpacked to loose files, which stay on the disk. If the loader reads those files as
    # its store, `store_bytes` counts them already.
    is_the_store = cell.format == "files" and cell.shrink == ORIGINALS
    unpacked_bytes = whole.bytes if cell.unpacked and not is_the_store else 0
    if cell.shrink == ORIGINALS:
        return Costs(
            conversion_s=conversion_s,
            shrink_s=0,
            disk_bytes=unpacked_bytes + store_bytes,
            read_bytes=max(whole.bytes, store_bytes),
        )

    shrink_s = cell.shrink_s * scale
    copy_bytes = cell.shrunk_bytes * scale  # the copy stays on the disk too, beside a store that is written from it
    return Costs(
        conversion_s=shrink_s + conversion_s,
        shrink_s=shrink_s,
        disk_bytes=unpacked_bytes + copy_bytes + store_bytes,
        read_bytes=store_bytes or copy_bytes,
    )


def sample_size(cell: CellRow) -> int:
    """Returns how many samples the cell was measured on."""
    assert cell.expected, "a cell that was timed has passed its audit"
    return cell.expected


def memory_for_data(cell: CellRow) -> float:
    """Returns how many bytes of data stay in the page cache of the machine that the cell ran on."""
    return FITS * cell.memory_gb * 2**30


def describe_lack_of_disk(needed_bytes: float, free_bytes: float) -> str:
    return f"needs {format_bytes(needed_bytes)}, and this disk has {format_bytes(free_bytes)} free"
