"""One thread for each worker, in the libraries that start their own."""

from __future__ import annotations

import ctypes
import re
import sys
from typing import Any

import torch

# As threadpoolctl would, which the user's env may not have.
SETTERS = [f"{prefix}openblas_set_num_threads{suffix}" for prefix in ("", "scipy_") for suffix in ("", "64_")]
SETTERS += ["MKL_Set_Num_Threads", "omp_set_num_threads"]


def init_with_one_thread(own_init: Any, worker: int) -> None:
    if own_init:
        own_init(worker)
    torch.set_num_threads(1)
    if cv2 := sys.modules.get("cv2"):
        cv2.setNumThreads(1)
    with open("/proc/self/maps") as maps:
        files = set(re.findall(r"/\S*lib\w*(?:openblas|mkl_rt|omp)\S*\.so\S*$", maps.read(), re.MULTILINE))
    for library in map(ctypes.CDLL, files):
        for name in SETTERS:
            if hasattr(library, name):
                getattr(library, name)(1)
