"""`with_bucket.py MINIO COMMAND...` runs a command with the keys of a server that has the empty bucket `scratch`."""

import os
import subprocess
import sys
from pathlib import Path

import botocore.session

from loaderbench.storage import minio

program, *command = sys.argv[1:]
with minio.serve(program, Path("disk").resolve(), Path.cwd()) as server:
    os.environ.update(server.variables())
    del os.environ["PYTHONPATH"]
    botocore.session.get_session().create_client("s3").create_bucket(Bucket="scratch")
    sys.exit(subprocess.call(command))
