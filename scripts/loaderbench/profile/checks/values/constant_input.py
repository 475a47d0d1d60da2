"""Finding inputs that are blank, or the same for every sample."""

import math
import re

import numpy as np

from loaderbench.profile.analysis.batch_values import Field
from loaderbench.profile.analysis.field_kinds import Kind, flat_share, kinds_of, main_input, of_kind
from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.checks.outcomes import FEWEST_SAMPLES, TOO_FEW_SAMPLES, Outcome, dataset_line, fault, remark
from loaderbench.profile.checks.values.pixels import channels_first
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.CONSTANT_INPUT
SMALLEST_BATCH = 4  # in which equal samples are no accident
NEARLY_ALL = 0.98
MANY_BLANK = 0.05  # of the samples
FEWEST_BLANK = 3
MOST_FLAT = 0.5  # the share of equal neighbours, up to which no crop of a sample would be blank
LARGEST_LEVEL = 0.03  # what one level of 255 may become by normalising
SIGNALS = (Kind.IMAGES, Kind.WAVEFORMS)
GRAPH_NAME = re.compile(r"edge|adj", re.IGNORECASE)  # a graph with no features gets constant ones
BLANK_REMEDY = (
    "look for an `except` or a fallback that returns zeros, and for a cast of values between 0 and 1 to integers; let "
    "a failed read raise, and multiply by 255 before a cast"
)


def check(loader: Loader) -> Outcome:
    inputs = main_input(loader.fields)
    if inputs is None:
        return None
    rows = [row for row in inputs.rows if row.size and np.isfinite(row).all()]
    length = loader.settings.dataset_length
    if len(rows) < FEWEST_SAMPLES or (length is not None and length < SMALLEST_BATCH):
        return Unchecked(CODE, "too few finite samples were seen" if inputs.not_finite else TOO_FEW_SAMPLES)
    kind = kinds_of(loader.fields)[inputs.name]
    if _thinning_hides_detail(inputs, kind):
        return Unchecked(CODE, "its samples are too sparse to be judged by a part of their values")
    place = dataset_line(loader.settings)
    problem = _sameness(inputs, rows, kind)
    if problem is None:
        return _check_blank_share(loader, inputs, kind) if kind in SIGNALS else CODE
    evidence, remedy = problem
    if _another_input_varies(loader.fields, inputs, is_blank=_is_blank(rows[0], kind)):
        return remark(CODE, evidence, place, f"that is fine if the model learns from another field; if not, {remedy}")
    if kind == Kind.TOKENS and not _are_equal(rows):
        return remark(CODE, evidence, place, f"that is fine if each prompt is repeated on purpose; if not, {remedy}")
    return fault(CODE, evidence, place, remedy)


def _thinning_hides_detail(inputs: Field, kind: Kind) -> bool:
    """Returns whether a sample is blank only in the values that were kept of it, as one with a few points may be."""
    for detailed, thinned in zip(inputs.first_rows, inputs.rows_by_batch[0], strict=False):
        if thinned.size and _is_blank(thinned, kind) and not _is_blank(detailed, kind):
            return True
    return False


def _another_input_varies(fields: list[Field], inputs: Field, is_blank: bool) -> bool:
    """Returns whether the constant field may be a template, a grid or a stand-in beside the real input."""
    kinds = kinds_of(fields)
    for field in fields:
        is_a_target = is_blank and field.row_shape == inputs.row_shape
        if field is inputs or is_a_target or _are_equal(field.rows):
            continue
        is_a_second_table = kinds[inputs.name] == Kind.OTHER and field.is_float and math.prod(field.row_shape) > 1
        if is_a_second_table or GRAPH_NAME.search(field.name) or kinds[field.name] in (*SIGNALS, Kind.TOKENS):
            return True
    return False


def _sameness(inputs: Field, rows: list[np.ndarray], kind: Kind) -> tuple[str, str] | None:
    """Returns the evidence and the remedy if hardly any sample differs from the others."""
    name = f"`batch{inputs.name}`"
    if _are_equal(rows):
        if _is_blank(rows[0], kind):
            return f"{name} is blank in all {len(rows):,} samples that were looked at", BLANK_REMEDY
        remedy = "make the sample depend on its index, and return a new array each time"
        return f"{name} is the same in all {len(rows):,} samples that were looked at", remedy
    batches = [batch for batch in inputs.rows_by_batch if len(batch) >= SMALLEST_BATCH]
    if len(batches) >= 2 and all(map(_are_equal, batches)):
        evidence = f"In each of {len(batches):,} batches, all samples of {name} are the same"
        return evidence, "return a new array or dictionary for each sample, and not one that is filled again"
    if kind == Kind.IMAGES and _is_rounded_down(rows):
        return f"{name} is black but for a few pixels that are one level brighter", BLANK_REMEDY
    return None


def _are_equal(rows: list[np.ndarray]) -> bool:
    return all(np.array_equal(row, rows[0]) for row in rows)


def _is_blank(row: np.ndarray, kind: Kind) -> bool:
    channels = channels_first(row) if kind == Kind.IMAGES else row[None]
    return all(channel.min() == channel.max() for channel in channels)


def _is_rounded_down(rows: list[np.ndarray]) -> bool:
    """Returns whether colour images look like pixels between 0 and 1 after a cast to integers."""
    images = list(map(channels_first, rows))
    if any(len(image) != 3 for image in images):
        return False
    levels, counts = np.unique(np.concatenate([image[0].ravel() for image in images]), return_counts=True)
    if len(levels) != 2 or counts[0] < 0.9 * counts.sum():
        return False
    return bool(levels.dtype == np.uint8 and levels[1] == 1) or bool(levels[1] - levels[0] < LARGEST_LEVEL)


def _check_blank_share(loader: Loader, inputs: Field, kind: Kind) -> Outcome:
    """Finds blank samples among real ones. They may be deliberate, or be empty parts of sparse images."""
    rows = [row for row in inputs.rows if row.size > 1]
    is_blank = np.array([_is_blank(row, kind) for row in rows])
    if is_blank.sum() < max(FEWEST_BLANK, MANY_BLANK * len(rows)):
        return CODE
    blank = [row for row, flag in zip(rows, is_blank, strict=True) if flag]
    real = [row for row, flag in zip(rows, is_blank, strict=True) if not flag]
    evidence = f"`batch{inputs.name}` is blank in {len(blank):,} of the {len(rows):,} samples that were looked at"
    place = dataset_line(loader.settings)
    are_dark = all(row.mean() <= 0 for row in blank)
    are_dense = kind == Kind.WAVEFORMS or sum(flat_share(row) > MOST_FLAT for row in real) <= MANY_BLANK * len(real)
    is_suspect = is_blank.mean() >= NEARLY_ALL or (are_dense and _are_equal([row.ravel()[:1] for row in blank]))
    if are_dark and is_suspect and not _blank_is_a_class(loader, inputs, kind):
        return fault(CODE, evidence, place, BLANK_REMEDY)
    return remark(CODE, evidence, place, f"that is fine if the data has empty parts; if not, {BLANK_REMEDY}")


def _blank_is_a_class(loader: Loader, inputs: Field, kind: Kind) -> bool:
    """Returns whether the blank samples have labels of their own, as silence has among spoken commands."""
    for labels in of_kind(loader.fields, Kind.LABELS)[:1]:
        of_blank: set[float] = set()
        of_real: set[float] = set()
        for rows, label_rows in zip(inputs.rows_by_batch, labels.rows_by_batch, strict=False):
            for row, label in zip(rows, label_rows, strict=False):
                if row.size and label.size == 1:
                    (of_blank if _is_blank(row, kind) else of_real).add(label.item())
        return len(of_blank) == 1 and min(of_blank) >= 0 and not of_blank & of_real
    return False
