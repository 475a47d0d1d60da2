"""`random_validation`: the validation samples are augmented at random, so the score is noisy and too low."""

import math
import re
from itertools import pairwise

import numpy as np

from loaderbench.profile.analysis.batch_costs import stage_costs
from loaderbench.profile.analysis.batch_values import Field
from loaderbench.profile.analysis.loaders import Loader
from loaderbench.profile.analysis.split_pairs import Pair
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.outcomes import Outcome, fault, remark
from loaderbench.profile.checks.splits import evidence, source
from loaderbench.profile.checks.splits.source import Purpose
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.RANDOM_VALIDATION
FEWEST_REPEATS = 4
FEWEST_CHANGED = 2
MOST_MASK_VALUES = 8
MOST_POINT_FEATURES = 9
RANDOM_STEP = re.compile(r"Rand|Flip|Jitter|Augment|Rotat")  # in the name of a Compose's step


def check(pair: Pair, context: Context) -> Outcome:
    validation = pair.validation
    purpose = source.purpose_of(pair, context)
    if validation.instance == pair.training.instance or purpose == Purpose.OTHER:
        return None
    repeats = evidence.repeats_of(validation, context)
    if repeats.total < FEWEST_REPEATS:
        return Unchecked(CODE, "too few samples were read twice")
    if not repeats.changed:
        return CODE
    inputs = _inputs_of(validation.loader)
    if repeats.changed < FEWEST_CHANGED or not inputs or not repeats.has_stored_samples:
        return Unchecked(CODE, "its samples may be random by design, as generated or masked ones are")
    is_shared = evidence.shares_its_dataset(pair, context)
    switches = source.switches_in(source.nodes_for(pair, context))
    if any(switch.may_run_in_each_epoch for switch in switches):
        if validation.loader.is_rehearsed:
            return Unchecked(CODE, "the script may switch the Dataset's mode before it validates")
        if not evidence.has_drawn(validation):
            return CODE

    seen = f"{repeats.changed} of {repeats.total} validation samples had other values when they were read again"
    survey = evidence.survey_of(validation, context)
    if survey and survey.random_steps:
        seen += f" (their Dataset has {', '.join(dict.fromkeys(survey.random_steps))})"
    remedy = "give this loader a Dataset with no random steps, such as a resize and a centre crop"
    if is_shared:
        remedy = "give this loader a Dataset object of its own with no random steps, as it now shares training's"
    site = validation.loader.settings.site
    is_another_pass = purpose == Purpose.UNKNOWN and _has_trainings_length(pair)
    has_views = _has_views(inputs) or source.is_named_for_random_views(validation, context)
    is_binarised = np.isin(inputs[0].values, (0, 1)).all()  # generative models are tested on pixels drawn at random
    # Only the survey sees by how much a sample changes.
    may_be_dequantised = 0 < survey.changed == survey.dithered if survey else not _has_a_random_step(validation.loader)
    if has_views or is_another_pass or is_binarised or may_be_dequantised or _is_read_repeatedly(pair):
        advice = f"that is fine for test-time augmentation or a task that is random by design; otherwise {remedy}"
        return remark(CODE, seen, site, advice)
    return fault(CODE, seen, site, remedy)


def _inputs_of(loader: Loader) -> list[Field]:
    """Returns the fields that augmentation would change. Tokens are none, as they are masked or cut at random."""
    fields = [field for field in loader.fields if math.prod(field.row_shape) > 1]
    return [field for field in fields if field.is_float or (field.dtype == "uint8" and len(field.row_shape) > 1)]


def _has_views(inputs: list[Field]) -> bool:
    """Returns whether a sample has several views or a noisy copy, or is points that are drawn from a cloud."""
    shape = inputs[0].row_shape
    is_a_stack = len(shape) >= 4 and shape[0] > 1 and shape[1] in (1, 3)
    is_a_cloud = len(shape) == 2 and 3 <= min(shape) <= MOST_POINT_FEATURES and max(shape) >= 256
    twins = [field for field in inputs[1:] if field.row_shape == shape]
    return is_a_stack or is_a_cloud or any(len(np.unique(field.values)) > MOST_MASK_VALUES for field in twins)


def _has_a_random_step(loader: Loader) -> bool:
    return any(RANDOM_STEP.search(stage.name) for stage in stage_costs(loader) if not stage.name.startswith("rest of"))


def _has_trainings_length(pair: Pair) -> bool:
    return pair.validation.loader.settings.dataset_length == pair.training.loader.settings.dataset_length


def _is_read_repeatedly(pair: Pair) -> bool:
    """Returns whether most whole passes follow another with no training between them, as when they are averaged."""
    passes = [epoch for epoch in pair.validation.loader.epochs if epoch.is_whole]
    trained = [batch.got for epoch in pair.training.loader.epochs for batch in epoch.batches]
    repeated = 0
    for earlier, later in pairwise(passes):
        repeated += not any(earlier.start.began < moment < later.start.began for moment in trained)
    return repeated > 0 and repeated >= len(passes) // 2
