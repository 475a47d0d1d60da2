"""Which device a training script's batches go to."""

import os
import threading

import torch


class DeviceChoice:
    """Follows the GPU that the script has made its current one, even if it does so after making its loaders."""

    def __init__(self, fixed: torch.device | str | None) -> None:
        self._fixed = None if fixed is None else torch.device(fixed)
        self._index = 0
        self._has_started = False

    def start(self) -> None:
        """Makes the fixed GPU the current one, as pinning and FFCV's streams go by that.

        Otherwise it does so for the GPU that the launcher names, unless the script has chosen one itself.
        """
        if self._fixed is not None:
            if self._fixed.type == "cuda" and self._fixed.index is not None:
                torch.cuda.set_device(self._fixed)
        elif not self._has_started and "LOCAL_RANK" in os.environ and torch.cuda.is_available():
            local_rank = int(os.environ["LOCAL_RANK"])
            if torch.cuda.current_device() == 0 and local_rank < torch.cuda.device_count():  # a rank may see only one
                torch.cuda.set_device(local_rank)
        self._has_started = True

    def current(self) -> torch.device:
        if self._fixed is not None and (self._fixed.type != "cuda" or self._fixed.index is not None):
            return self._fixed
        if self._fixed is None and not torch.cuda.is_available():
            return torch.device("cpu")
        index = torch.cuda.current_device()
        # Each thread has a current device of its own, and a new thread's is 0 whatever the script has chosen.
        if index or threading.current_thread() is threading.main_thread():
            self._index = index
        return torch.device("cuda", self._index)
