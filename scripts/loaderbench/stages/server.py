"""The stage that copies MinIO out of its conda env, so that jobs in the loaders' envs can start it."""

import shutil
from pathlib import Path

from loaderbench.errors import UserError
from loaderbench.schema.jobs import ServerJob
from loaderbench.schema.records import Result


def run(job: ServerJob) -> Result:
    program = shutil.which("minio")
    if program is None:
        raise UserError("the embedded S3 server needs `minio` on the PATH (conda-forge's minio-server)")
    shutil.copy(program, Path(job.output).with_name("minio"))
    return Result()
