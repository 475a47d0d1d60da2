"""Which device a training script's batches go to."""

import os
import threading

import torch

from loaderkit.errors import UserError


class DeviceChoice:
    """Follows the GPU that the script has made its current one, even if it does so after making its loaders."""

    def __init__(self, fixed: torch.device | str | int | None) -> None:
        self._fixed = None if fixed is None else _parsed(fixed)
        self._index = 0
        self._has_started = False

    def start(self) -> None:
        """Sets the current CUDA device, which pinned memory and FFCV's streams use.

        That is the device given to the constructor, if any. Otherwise it is the GPU of LOCAL_RANK, unless the script
        has already chosen one.
        """
        if self._fixed is None:
            if not self._has_started:
                _choose_gpu_of_local_rank()
        elif self._fixed.type == "cuda":
            _require_gpu(self._fixed)
            if self._fixed.index is not None:
                torch.cuda.set_device(self._fixed)
        self._has_started = True

    def current(self) -> torch.device:
        """Returns the device that batches go to now."""
        if self._fixed is None:
            return self._current_gpu() if torch.cuda.is_available() else torch.device("cpu")
        if self._fixed.type == "cuda" and self._fixed.index is None:
            return self._current_gpu()
        return self._fixed

    def _current_gpu(self) -> torch.device:
        index = torch.cuda.current_device()
        # Each thread has a current device of its own, and a new thread's is 0 whatever the script has chosen.
        if index or threading.current_thread() is threading.main_thread():
            self._index = index
        return torch.device("cuda", self._index)


def _parsed(device: torch.device | str | int) -> torch.device:
    try:
        return torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    except (RuntimeError, TypeError):
        raise UserError(f"`device` must be such as 'cpu' or 'cuda:1', not {device!r}") from None


def _require_gpu(device: torch.device) -> None:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (device.index or 0) >= count:
        raise UserError(f"`device` is {device}, and the number of GPUs that PyTorch sees is {count}")


def _choose_gpu_of_local_rank() -> None:
    if "LOCAL_RANK" not in os.environ or not torch.cuda.is_available():
        return
    local_rank = int(os.environ["LOCAL_RANK"])
    has_chosen = torch.cuda.current_device() != 0
    if not has_chosen and local_rank < torch.cuda.device_count():  # a rank may see only its own GPU
        torch.cuda.set_device(local_rank)
