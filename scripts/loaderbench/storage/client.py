"""The AWS settings of a job that reaches a user's bucket."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from loaderbench.schema.parts import Storage
from loaderkit.files.s3 import access_to, credentials, explained_errors
from loaderkit.files.s3_credentials import CredentialServer, can_be_served


@dataclass(frozen=True)
class JobSettings:
    variables: dict[str, str]
    server: CredentialServer | None = None  # hands the job temporary credentials, and renews them


@contextmanager
def settings_for_job(storage: Storage, scratch: Path) -> Iterator[JobSettings]:
    """Resolves the user's AWS settings into the variables that every library understands.

    The job sees none of the user's profiles. Temporary credentials are renewed here, for as long as the job runs.
    """
    bucket = str(storage.bucket)
    access = access_to(f"s3://{bucket}", storage.endpoint, storage.region)
    config = scratch / "aws-config"  # no variable holds the addressing style
    config.write_text(f"[default]\ns3 =\n  addressing_style = {access.addressing_style}\n")
    settings = {
        "AWS_REGION": access.region,
        "AWS_DEFAULT_REGION": access.region,
        "AWS_ENDPOINT_URL": access.endpoint,
        "AWS_CA_BUNDLE": access.ca_bundle,
        "AWS_CONFIG_FILE": str(config),
    }
    users_credentials = credentials()
    with explained_errors(bucket):
        # The keys are fetched now, so that an expired login is named before the job starts.
        keys = users_credentials.get_frozen_credentials() if users_credentials else None
        served = can_be_served(users_credentials)
    if keys and not served:
        settings["AWS_ACCESS_KEY_ID"] = keys.access_key
        settings["AWS_SECRET_ACCESS_KEY"] = keys.secret_key
        settings["AWS_SESSION_TOKEN"] = keys.token
    variables = {name: value for name, value in settings.items() if value}
    if served:
        with CredentialServer(users_credentials) as server:
            yield JobSettings(variables | server.variables, server)
    else:
        yield JobSettings(variables)
