"""The part of a cell's row that needs no timed run: what the plan says of the cell, and what its audit has found."""

import math
from typing import Any

from loaderbench.schema.findings import messages
from loaderbench.schema.jobs import AS_IS
from loaderbench.schema.plan import Row
from loaderbench.schema.records import AuditResult, CopyResult, DatasetResult, Record
from loaderbench.schema.rows import CellRow
from loaderbench.schema.tables import ConversionRow, DatasetRow
from loaderkit.media.traits import TRAITS


def describe_cell(row: Row, device: str) -> CellRow:
    """Return a cell's row with only what the plan knows."""
    cell = row.cell
    axes: dict[str, Any] = cell.columns()
    usual_workers = (row.reference or cell).workers
    return CellRow(
        experiment=row.experiment,
        **axes,
        bound=_describe_bound(row),
        bound_unit="accuracy" if row.target_accuracy else row.bound.unit,
        outdated=row.outdated,
        api=row.api,
        own=row.own,
        changed_settings=sum([cell.tuned, cell.workers != usual_workers]),
        image_size=row.size if cell.transform == "paper" else None,
        step_ms=_step_ms(row),
        target_accuracy=row.target_accuracy or math.nan,
        synthetic_loader=row.synthetic,
        threads=row.threads,
        options=row.options,
        format=row.format,
        converts=row.converts,
        unpacked=row.unpacked,
        from_s3=bool(row.storage),
        device=device,
        task=row.task,
        medium=row.medium,
        unit=TRAITS[row.medium].unit,
        library=row.library,
        real_model=row.consumer.real,
        synthetic=", ".join(_synthetic_labels(row)),
        notes="; ".join(row.notes),
    )


def _describe_bound(row: Row) -> str:
    unit = row.bound.unit
    limit = getattr(row.bound, unit)
    if row.target_accuracy:
        return f"until {100 * row.target_accuracy:g}% accuracy, in at most {limit} passes"
    if limit == 1 and unit != "batches":
        unit = unit.removesuffix("s")
    return f"{limit:g} {unit}"


def _step_ms(row: Row) -> float:
    """Return the emulated accelerator's time for one of this cell's batches, or NaN if there is none."""
    consumer = row.consumer
    if not consumer.step_s:
        return math.nan
    batch_size = row.cell.batch_size
    return 1000 * consumer.step_s * batch_size / (consumer.of_samples or batch_size)


def _synthetic_labels(row: Row) -> list[str]:
    applies = {
        "generated data": row.kind == "random",
        "synthetic loader": row.synthetic,
        "emulated accelerator": row.consumer.step_s,
        "emulated network": row.storage and not row.storage.bucket,
    }
    return [label for label in applies if applies[label]]


def add_audit(cell: CellRow, row: Row, audit: AuditResult, dataset: DatasetResult, conversion: CopyResult) -> None:
    """Fill in what the audit has found, and what it knows of the dataset and the store."""
    cell.expected = audit.expected
    cell.delivered = audit.delivered
    cell.missing = audit.missing
    cell.duplicates = audit.duplicates
    cell.pixel_error = audit.pixel_error
    cell.shuffle_score = audit.shuffle_score
    cell.dropped_tokens = audit.dropped_tokens
    cell.padding_share = audit.padding_share
    cell.waveform_error = audit.waveform_error
    cell.filter_method = audit.filter_method
    cell.pixel_check = audit.pixel_check
    cell.transform_steps = audit.steps
    cell.not_checked = messages(audit.not_checked)
    cell.gpu_decodes = audit.gpu_decodes
    cell.own_operators = bool(audit.operators)
    cell.notes = "; ".join(row.notes + audit.notes + _notes_on_copies(row, dataset))

    facts = dataset.dataset
    if audit.shape:
        cell.image_size = audit.shape[-1]
    else:
        cell.image_size = None if facts.units else row.size
    if facts.units:
        cell.units_per_sample = facts.units / facts.count / TRAITS[row.medium].counted_in
    cell.sample_bytes = facts.total_bytes / facts.count
    cell.conversion_s = conversion.seconds
    cell.store_bytes = conversion.bytes
    if dataset.shrinking:
        cell.shrink_s = dataset.shrinking.seconds
        cell.shrunk_bytes = facts.total_bytes
    cell.converted = dataset.converted
    cell.converted_bytes = dataset.converted_bytes
    cell.unreadable = dataset.unreadable
    cell.reads = _describe_source(row, dataset)
    cell.data_warnings = dataset.warnings


def _notes_on_copies(row: Row, dataset: DatasetResult) -> list[str]:
    """Return a note if a loader that reads the user's own files gets some samples from converted copies instead."""
    count = sum(dataset.converted.values())
    if row.format != AS_IS or not count:
        return []
    noun = TRAITS[row.medium].noun
    return [f"{count:,} of {dataset.dataset.count:,} {noun}s come from converted copies on the local disk"]


def _describe_source(row: Row, dataset: DatasetResult) -> str:
    """Return where the loader reads from, or an empty text for an ordinary store on the local disk."""
    if row.format == AS_IS:
        source = "your files as they are, from the bucket" if row.storage else "your files as they are"
        return ", but ".join([source, *_notes_on_copies(row, dataset)])
    if row.storage:
        return "a copy in S3"
    return "a copy on the local disk" if row.unpacked else ""


def describe_conversion(row: Row, dataset: DatasetResult, conversion: Record[CopyResult]) -> ConversionRow:
    return ConversionRow(
        dataset=row.cell.dataset,
        generated=row.kind == "random",
        loader=row.cell.loader,
        format=row.format,
        seconds=conversion.result.seconds,
        bytes=conversion.result.bytes,
        source_bytes=_original_bytes(dataset),
        hardware=conversion.provenance.hardware.label,
        shrink=row.cell.shrink,
        shrink_s=dataset.shrinking.seconds if dataset.shrinking else math.nan,
    )


def describe_dataset(row: Row, dataset: DatasetResult) -> DatasetRow:
    """Return the row of a cell's dataset. For a shrunk copy, that is the dataset which it was made from."""
    return DatasetRow(
        dataset=row.cell.dataset,
        generated=row.kind == "random",
        kind=row.kind,
        task=row.task,
        size=row.size,
        samples=dataset.dataset.count,
        classes=len(dataset.dataset.classes),
        bytes=_original_bytes(dataset),
        counts=dataset.shrinking.original_headline if dataset.shrinking else dataset.headline,
    )


def _original_bytes(dataset: DatasetResult) -> int:
    return dataset.shrinking.original_bytes if dataset.shrinking else dataset.dataset.total_bytes
