"""Pairing each validation loader with the training loader whose model it judges."""

from dataclasses import dataclass

from loaderbench.profile.analysis.loaders import TRAINING, VALIDATION, Epoch, Loader


@dataclass(frozen=True)
class Split:
    """One object of a loader. A script with several folds builds a new one for each, with other samples."""

    loader: Loader
    instance: int

    @property
    def epochs(self) -> list[Epoch]:
        epochs = [*self.loader.epochs, self.loader.next_epoch]
        return [epoch for epoch in epochs if epoch and epoch.start.instance == self.instance]


@dataclass(frozen=True)
class Pair:
    training: Split
    validation: Split


def pairs_in(loaders: list[Loader]) -> list[Pair]:
    """Returns a pair for each validation loader, if the script has a training loader."""
    pairs = []
    for loader in loaders:
        training = _training_for(loader.epochs[-1], loaders) if loader.role == VALIDATION else None
        if training:
            pairs.append(Pair(training, Split(loader, loader.settings.instance)))
    return pairs


def _training_for(validation: Epoch, loaders: list[Loader]) -> Split | None:
    """Returns the training just before or just after this epoch, whichever was built closer to its loader.

    An instance is the time in nanoseconds when the loader was built.
    """
    began = validation.start.began
    earlier: list[tuple[float, Split]] = []  # each with its distance in time
    later: list[tuple[float, Split]] = []
    for loader in loaders:
        for epoch in loader.epochs if loader.role == TRAINING else []:
            side = earlier if epoch.start.began < began else later
            side.append((abs(epoch.start.began - began), Split(loader, epoch.start.instance)))
    if earlier and validation.is_whole:  # it is no trial run, so a loader that was built after it is the next fold's
        later = [(distance, split) for distance, split in later if split.instance / 1e9 < began]
    nearest = [min(side, key=lambda candidate: candidate[0])[1] for side in (earlier, later) if side]
    return min(nearest, key=lambda split: abs(split.instance - validation.start.instance), default=None)
