"""Make sure that a user's own bucket can be written, before anything is converted for it."""

import os

from loaderbench.model.jobs import BucketJob
from loaderbench.model.records import Result
from loaderbench.storage.client import connect, explained_errors, split_url


def run(job: BucketJob) -> Result:
    bucket, key = split_url(f"{job.root}/write-check")
    with explained_errors(bucket):
        connect(os.environ).put_object(Bucket=bucket, Key=key, Body=b"")
    return Result(headline="writable")
