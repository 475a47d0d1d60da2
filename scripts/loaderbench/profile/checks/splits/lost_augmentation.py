"""`augmentation_lost`: the script has augmentation, and the training samples don't get it."""

from loaderbench.profile.analysis.split_pairs import Pair
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.outcomes import FEWEST_SAMPLES, Outcome, dataset_line, fault, relative_place, remark
from loaderbench.profile.checks.splits import evidence, random_validation, source
from loaderbench.profile.types import Fault, Unchecked
from loaderbench.schema.findings import Code

CODE = Code.AUGMENTATION_LOST
UNCHANGED = "No training sample changed when it was read again"


def check(pairs: list[Pair], context: Context) -> Outcome:
    """Checks the training loader of these pairs."""
    pair = pairs[0]
    training = pair.training
    survey = evidence.survey_of(training, context)
    repeats = evidence.repeats_of(training, context)
    if repeats.changed or (survey and survey.changed_anywhere):
        return CODE
    if repeats.total < FEWEST_SAMPLES:
        return Unchecked(CODE, "too few samples were read twice")
    has_the_users_code = bool(training.loader.settings.places.get("__getitem__"))
    is_discarded = survey and survey.discards_draws and survey.random_steps and has_the_users_code
    if evidence.has_drawn(training) and not is_discarded:
        return Unchecked(CODE, "its batches may be augmented as a whole, or only now and then")
    for candidate in pairs:
        finding = _overwritten(candidate, context) or _swapped(candidate, context)
        if finding:
            return finding

    if survey and survey.random_steps and has_the_users_code:
        seen = f"{UNCHANGED}, though its Dataset holds {survey.random_steps[0]}"
        place = dataset_line(training.loader.settings)
        remedy = "apply the random transform to each sample, and return its result"
        if survey.augmenting_flags:
            advice = f"that is fine if augmentation is meant to be off; otherwise set `{survey.augmenting_flags[0]}`"
            return remark(CODE, seen, place, advice)
        return fault(CODE, seen, place, remedy)
    nodes = source.nodes_for(pair, context)
    for step in source.random_steps_in(nodes):
        if source.is_left_unused(step, nodes):
            seen = f"{UNCHANGED}, and `{step.variable}`, which has {step.name}, is never used"
            return fault(CODE, seen, step.node.place, f"pass `{step.variable}` to the training Dataset, or delete it")
    return CODE if survey else Unchecked(CODE, evidence.why_no_survey(context))


def _overwritten(pair: Pair, context: Context) -> Fault | None:
    """Finds a transform or a flag that was set for validation, on the Dataset that training reads too."""
    if not evidence.shares_its_dataset(pair, context):
        return None
    nodes = source.nodes_for(pair, context)
    survey = evidence.survey_of(pair.training, context)
    attributes = survey.attributes if survey else None
    switches = [switch for switch in source.switches_in(nodes) if source.is_for_validation(switch, attributes)]
    steps = source.random_steps_in(nodes)
    if not switches:
        return None
    if survey and survey.augmenting_flags:
        lost = f"the augmentation behind `{survey.augmenting_flags[0]}`"
    elif steps:
        lost = f"the {steps[0].name} of {relative_place(steps[0].node.place)}"
    else:
        return None
    seen = (
        f"{UNCHANGED}. Training and validation share one Dataset object, so a setting for validation turns off {lost}"
    )
    remedy = "don't change the shared Dataset: build one for each split, and take a `Subset` of each"
    return fault(CODE, seen, switches[-1].place, remedy)


def _swapped(pair: Pair, context: Context) -> Fault | None:
    if not isinstance(random_validation.check(pair, context), Fault):
        return None
    validation_line = relative_place(pair.validation.loader.settings.site)
    seen = f"{UNCHANGED}, while those of the validation loader of {validation_line} did"
    remedy = "give this loader's Dataset the random transform, and validation the fixed one"
    return fault(CODE, seen, pair.training.loader.settings.site, remedy)
