"""Samples that take a wait each: slow_storage.py indexed|stream|locked|file"""

import os
import sys
import time
from pathlib import Path

from common import Indexed, Stream, everything, sample, train
from torch.utils.data import DataLoader

MAIN, RECORDS = os.getpid(), os.open(__file__, os.O_RDONLY)


def fetched(number):
    if sys.argv[1] == "locked" and os.getpid() != MAIN:
        raise PermissionError("s3://me:hunter2@bucket")
    if sys.argv[1] == "file":
        os.lseek(RECORDS, number + 1, os.SEEK_SET)
    time.sleep(0.01)
    return sample(number)


with Path("starts").open("a") as starts:
    starts.write("once")
data = Stream(everything, fetched) if sys.argv[1] == "stream" else Indexed(fetched, 100_000)
train(DataLoader(data, 4, shuffle=sys.argv[1] != "stream"), 1, step_s=0.01)
