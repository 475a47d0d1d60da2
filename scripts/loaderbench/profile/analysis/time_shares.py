"""How much of the script's time each loader takes."""

from loaderbench.profile.analysis.loaders import TRAINING, Loader


def time_share(loader: Loader, all_loaders: list[Loader]) -> float:
    """Returns the share of its process's time, from the first epoch of any loader on, that the loader's epochs took.

    If the loader was read only before the training, as in a sanity check, an epoch of the training counts in full even
    if the watch saw only its start.
    """
    pid = loader.epochs[0].pid
    of_the_process = [other for other in all_loaders if other.epochs[0].pid == pid]
    began = min(other.epochs[0].start.began for other in of_the_process)
    ended = max(other.ended for other in of_the_process)
    for other in of_the_process:
        first = other.epochs[0]
        if other.role == TRAINING and first.length and not first.is_over and loader.ended <= first.batches[0].got:
            ended = max(ended, first.start.began + other.seconds * first.length / len(first.batches))
    return min(loader.seconds / (ended - began), 1.0)
