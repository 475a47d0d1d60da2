"""The AWS settings of a job that reaches a user's bucket."""

import botocore.session

from loaderbench.model.parts import Storage
from loaderbench.portable.s3 import connect as connect
from loaderbench.portable.s3 import explained_errors as explained_errors
from loaderbench.portable.s3 import read_object as read_object
from loaderbench.portable.s3 import split_url as split_url
from loaderbench.portable.s3 import usual_settings

PROBE_NAME = "probe"
PROBE_BYTES = 16_000_000


def own_bucket_variables(storage: Storage) -> dict[str, str]:
    """Resolve the standard AWS settings once, into the variables that every library understands."""
    with explained_errors(bucket := str(storage.bucket)):
        settings = usual_settings(bucket, storage.endpoint, storage.region)
        frozen = botocore.session.get_session().get_credentials().get_frozen_credentials()
    credentials = {
        "AWS_ACCESS_KEY_ID": frozen.access_key,
        "AWS_SECRET_ACCESS_KEY": frozen.secret_key,
        "AWS_SESSION_TOKEN": frozen.token,
    }
    return settings | {name: value for name, value in credentials.items() if value}
