"""What a check may look at besides its own loader."""

from dataclasses import dataclass

from loaderbench.profile.analysis.loaders import Epoch, Loader
from loaderbench.profile.analysis.recording import Recording


@dataclass(frozen=True)
class Context:
    recording: Recording
    loaders: list[Loader]  # all of the script's, with those that only the rehearsal has read
    reads_data: bool = False  # whether there was a rehearsal; not with --watch-only, nor after a crash
    # The same Dataset read by one worker, if that was needed. It shows which samples an epoch should hold.
    single_worker_epoch: Epoch | None = None
