"""Is the data right? Each check gives a `Fault`, `Unchecked`, its code if it is passed, or None if it doesn't apply."""

from loaderbench.profile.checks import duplicates, identity, memory, order, randomness, ranks
from loaderbench.profile.checks.base import Outcome
from loaderbench.profile.recording import Epoch, Loader
from loaderbench.profile.roles import TRAINING


def check(loader: Loader, alone: Epoch | None = None) -> list[Outcome]:
    """`alone` is an epoch of the same Dataset with one worker."""
    for epochs in loader.ranks.values():
        identity.note_randomness(epochs)
    outcomes = [duplicates.across_workers(loader, alone), randomness.across_workers(loader), memory.growth(loader)]
    if loader.role == TRAINING:  # each rank may validate on everything, and in any order
        outcomes += [ranks.duplicates(loader), ranks.evenness(loader), order.repetition(loader), order.mixing(loader)]
    return list(filter(None, outcomes))
