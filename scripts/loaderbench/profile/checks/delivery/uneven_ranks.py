"""The check that all ranks take the same number of batches in an epoch."""

from loaderbench.profile.analysis.loaders import Epoch, Loader
from loaderbench.profile.checks.delivery.rank_duplicates import ONE_RANK
from loaderbench.profile.checks.outcomes import Outcome, fault, order_line
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.UNEVEN_RANKS
PASSED = CODE
REMEDY = "give every rank the same number of batches, by padding or dropping the rest"


def check(loader: Loader) -> Outcome:
    if loader.settings.world == 1:
        return None
    if len(loader.ranks) == 1:
        return Unchecked(CODE, ONE_RANK)
    if loader.settings.is_joined:
        return Unchecked(CODE, "the script uses `join`, which lets ranks be uneven")
    has_seen_an_even_epoch = False
    for number, same_epoch in enumerate(zip(*loader.ranks.values(), strict=False), start=1):
        exact = {}  # each rank's number of batches, where it is known
        at_least = {}  # each rank's number of batches, or else how many it has taken so far
        for epoch in same_epoch:
            count = _final_batch_count(epoch)
            at_least[epoch.start.rank] = count or len(epoch.batches)
            if count:
                exact[epoch.start.rank] = count
        if not exact:
            continue
        shortest = min(exact, key=lambda rank: exact[rank])
        longest = max(at_least, key=lambda rank: at_least[rank])
        if at_least[longest] > exact[shortest]:
            more = f"{exact[longest]:,}" if longest in exact else f"at least {at_least[longest]:,}"
            evidence = (
                f"In epoch {number}, rank {shortest} has {exact[shortest]:,} batches and rank {longest} has {more}, "
                "so one waits for a step that never comes"
            )
            return fault(CODE, evidence, order_line(loader.settings), REMEDY)
        if len(exact) == len(same_epoch):
            has_seen_an_even_epoch = True
    if has_seen_an_even_epoch:
        return PASSED
    return Unchecked(CODE, "no epoch came to its end, and the loader has no length")


def _final_batch_count(epoch: Epoch) -> int | None:
    """Returns how many batches the script took or will take in the epoch, if that is known."""
    if epoch.end or epoch.has_successor:
        return len(epoch.batches)
    if epoch.start.iterable:  # a stream's length is only what it claims
        return None
    return epoch.length
