"""`classes_differ`: a class has one number in training and another in validation."""

from typing import NamedTuple

from loaderbench.profile.agent.events.survey_events import FOLDER_NAME, Survey
from loaderbench.profile.analysis.split_pairs import Pair
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.outcomes import Outcome, fault
from loaderbench.profile.checks.splits import evidence, source
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.CLASSES_DIFFER
FEWEST_CONFIRMATIONS = 4  # samples that repeat a name with its label, which shows that the name is the class
REMEDY = "label this loader's samples with the training split's map of classes, in place of one of their own"


class Numberings(NamedTuple):
    """The number that each split gives to each class, by the fingerprint of its name."""

    means: str
    training: dict[int, int]
    validation: dict[int, int]

    @property
    def common(self) -> list[int]:
        return [name for name in self.training if name in self.validation]

    @property
    def conflicts(self) -> list[int]:
        return [name for name in self.common if self.training[name] != self.validation[name]]


def check(pair: Pair, context: Context) -> Outcome:
    if pair.training.instance == pair.validation.instance:
        return None
    training = evidence.survey_of(pair.training, context)
    validation = evidence.survey_of(pair.validation, context)
    if not training or not validation:
        return Unchecked(CODE, evidence.why_no_survey(context))
    if not training.labelled or not validation.labelled:
        return None
    delivered = _of_samples(training, validation)
    agreed = set()
    for numberings in delivered:
        agreed.update(set(numberings.common) - set(numberings.conflicts))
    # A map may be out of date, if the script has relabelled the samples. Their labels show that.
    declared = [maps for maps in _of_maps(training, validation) if agreed.isdisjoint(maps.conflicts)]
    for numberings in delivered + declared:
        if numberings.conflicts:
            name = min(numberings.conflicts, key=numberings.training.__getitem__)
            seen = (
                f"{len(numberings.conflicts)} of the {len(numberings.common)} classes that both splits have are "
                f"numbered differently, going by {numberings.means}: training's class {numberings.training[name]} is "
                f"{numberings.validation[name]} in validation"
            )
            return fault(CODE, seen, pair.validation.loader.settings.site, REMEDY)
    numbering = source.numbering_of_validation(source.nodes_for(pair, context))
    if numbering and not agreed and _is_numbered_without_gaps(training, validation):
        seen = "Validation has fewer classes than training and numbers them by itself, which shifts their numbers"
        return fault(CODE, seen, numbering.place, "use the encoder or the categories of the training split")
    if delivered or declared or evidence.shares_its_dataset(pair, context):
        return CODE
    return Unchecked(CODE, "the Datasets hold no names of classes")


def _is_numbered_without_gaps(training: Survey, validation: Survey) -> bool:
    """Returns whether validation's labels count up from 0, and end before those of training."""
    for field in validation.labelled[0][1]:
        of_training = {numbers.get(field) for _, numbers in training.labelled}
        of_validation = {numbers.get(field) for _, numbers in validation.labelled}
        has_many_of_each = len(validation.labelled) >= FEWEST_CONFIRMATIONS * len(of_validation)
        if has_many_of_each and of_validation == set(range(len(of_validation))) and of_validation < of_training:
            return True
    return False


def _of_maps(training: Survey, validation: Survey) -> list[Numberings]:
    names = [name for name in training.class_maps if name in validation.class_maps]
    return [Numberings(f"`{name}`", training.class_maps[name], validation.class_maps[name]) for name in names]


def _of_samples(training: Survey, validation: Survey) -> list[Numberings]:
    """Returns the numberings that the samples show, for each tag that stands for one of their numbers."""
    tags, numbers = training.labelled[0]
    numberings = []
    for tag in tags:
        for field in numbers:
            of_training = _numbering(training, tag, field)
            of_validation = _numbering(validation, tag, field)
            if len(of_training) > 1 and of_validation:
                means = "the names of the samples' folders" if tag == FOLDER_NAME else f"`{tag}`"
                numberings.append(Numberings(means, of_training, of_validation))
    return numberings


def _numbering(survey: Survey, tag: str, field: str) -> dict[int, int]:
    """Returns the number for each value of the tag, if they correspond one to one, and otherwise nothing."""
    seen = [(tags[tag], numbers[field]) for tags, numbers in survey.labelled if tag in tags and field in numbers]
    numbering = dict(seen)
    is_one_to_one = len(set(seen)) == len(numbering) == len(set(numbering.values()))
    return numbering if is_one_to_one and len(seen) >= len(numbering) + FEWEST_CONFIRMATIONS else {}
