"""The checks of a validation loader against its training loader."""

from loaderbench.profile.analysis.loaders import TRAINING, Loader
from loaderbench.profile.analysis.split_pairs import pairs_in
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.outcomes import Outcome
from loaderbench.profile.checks.splits import classes, lost_augmentation, overlap, random_validation
from loaderbench.profile.failures import attempt
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODES = (Code.VALIDATION_OVERLAPS_TRAINING, Code.RANDOM_VALIDATION, Code.AUGMENTATION_LOST, Code.CLASSES_DIFFER)


def run_checks(loader: Loader, context: Context) -> list[Outcome]:
    pairs = pairs_in(context.loaders)
    if loader.role == TRAINING:
        own_pairs = [pair for pair in pairs if pair.training.loader is loader]
        if not own_pairs:
            return [Unchecked(code, "no validation loader was seen") for code in CODES]
        return [attempt(lost_augmentation.CODE, lost_augmentation.check, own_pairs, context)]
    for pair in pairs:
        if pair.validation.loader is loader:
            return [
                attempt(overlap.CODE, overlap.check, pair, context),
                attempt(random_validation.CODE, random_validation.check, pair, context),
                attempt(classes.CODE, classes.check, pair, context),
            ]
    return []
