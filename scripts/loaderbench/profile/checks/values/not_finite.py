"""Finding values that are NaN or infinite."""

import math

from loaderbench.profile.agent.events.snapshot_events import LossSeen, NanOrigin
from loaderbench.profile.analysis.batch_values import Field
from loaderbench.profile.analysis.field_kinds import main_input
from loaderbench.profile.analysis.loaders import TRAINING, Loader
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.outcomes import Outcome, dataset_line, fault, remark
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.NOT_FINITE
REMEDY = (
    "fill or drop missing values, and add a small number before a logarithm or a division, as by a standard deviation "
    "that may be 0"
)


def check(loader: Loader, context: Context) -> Outcome:
    """Finds a fault if the model's input isn't finite, or if another field isn't and the loss then isn't either."""
    if not loader.fields:
        return Unchecked(CODE, "no array was seen in its batches")
    inputs = main_input(loader.fields)
    fields = [field for field in loader.fields if field.not_finite and (field is inputs or not _is_additive(field))]
    if not fields:
        return CODE
    field = inputs if inputs and inputs.not_finite else fields[0]
    losses = _losses_of(loader, context)
    spoils_the_loss = loader.role == TRAINING and not all(loss.is_finite for loss in losses)
    is_dealt_with = bool(losses) and all(loss.is_finite for loss in losses)
    lost_rows = sum(scan.lost_rows for scan in field.scans) if math.prod(field.row_shape) > 1 else 0
    batches = sum(scan.not_finite > 0 for scan in field.scans)
    evidence = f"`batch{field.name}` has NaN or infinite values in {batches:,} of the {len(field.scans):,} batches "
    evidence += "that were searched"
    if lost_rows:
        evidence += f", and {lost_rows:,} of its samples had nothing else"
    place = dataset_line(loader.settings)
    origins = [origin for origin in context.recording.all(NanOrigin) if origin.instance == loader.settings.instance]
    if origins and len(fields) == 1:
        origin = origins[0]
        place = origin.place or place
        where = f"after the transform's step `{origin.step}`" if origin.step else "at this line"
        evidence += f". In the sample with index {origin.sample}, they first appear {where}"
    if spoils_the_loss:
        return fault(CODE, f"{evidence}. The loss was then not finite either", place, REMEDY)
    if field is inputs and (lost_rows or not is_dealt_with):
        return fault(CODE, evidence, place, REMEDY)
    return remark(CODE, evidence, place, "that is fine if they mark missing values, which the model or the loss masks")


def _losses_of(loader: Loader, context: Context) -> list[LossSeen]:
    """Returns the losses that came after this loader's NaN. For validation, those of training stand in."""
    losses = context.recording.of_process(LossSeen, loader.epochs[0].pid)
    if loader.role != TRAINING:
        return losses
    numbers = {epoch.start.number for epoch in loader.epochs}
    return [loss for loss in losses if loss.epoch in numbers]


def _is_additive(field: Field) -> bool:
    """Returns whether the field has only minus infinity, as a mask that is added to attention scores has."""
    return field.not_finite == sum(scan.minus_infinite for scan in field.scans)
