"""The stage that makes sure that a user's own bucket is writable, before anything is converted for it."""

from loaderbench.schema.jobs import BucketJob
from loaderbench.schema.records import Result
from loaderkit.files.s3 import access_to, explained_errors, split_url


def run(job: BucketJob) -> Result:
    bucket, key = split_url(f"{job.root}/write-check")
    with explained_errors(bucket):
        access_to(job.root).connect().put_object(Bucket=bucket, Key=key, Body=b"")
    return Result(headline="writable")
