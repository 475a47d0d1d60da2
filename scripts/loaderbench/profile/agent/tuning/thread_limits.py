"""Limiting a worker to one thread, also in the libraries that start threads of their own."""

from __future__ import annotations

import ctypes
import re
import sys
from typing import Any

import torch

# These do what threadpoolctl would, which the user's env may not have.
THREADED_LIBRARY = r"/\S*lib\w*(?:openblas|mkl_rt|omp)\S*\.so\S*$"
SETTERS = [
    "openblas_set_num_threads",
    "openblas_set_num_threads64_",
    "scipy_openblas_set_num_threads",
    "scipy_openblas_set_num_threads64_",
    "MKL_Set_Num_Threads",
    "omp_set_num_threads",
]


def init_with_one_thread(user_init: Any, worker: int) -> None:
    """A `worker_init_fn` that runs the user's own, if there is one, and then sets the limits."""
    if user_init:
        user_init(worker)
    torch.set_num_threads(1)
    if cv2 := sys.modules.get("cv2"):
        cv2.setNumThreads(1)
    with open("/proc/self/maps") as maps:
        files = set(re.findall(THREADED_LIBRARY, maps.read(), re.MULTILINE))
    for library in map(ctypes.CDLL, files):
        for name in SETTERS:
            if hasattr(library, name):
                getattr(library, name)(1)
