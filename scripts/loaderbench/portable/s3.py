"""A plain S3 client, with the user's usual AWS settings."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from loaderbench.portable.dataset import UserError


def connect(variables: Mapping[str, str], patient: bool = False, connections: int = 10) -> Any:
    """For these AWS_* variables. Without keys among them it finds its own. It gives up fast unless `patient`."""
    import botocore.session
    from botocore.config import Config

    endpoint = variables.get("AWS_ENDPOINT_URL")
    return botocore.session.get_session().create_client(
        "s3",
        region_name=variables.get("AWS_REGION"),
        endpoint_url=endpoint,
        aws_access_key_id=variables.get("AWS_ACCESS_KEY_ID") or None,
        aws_secret_access_key=variables.get("AWS_SECRET_ACCESS_KEY") or None,
        aws_session_token=variables.get("AWS_SESSION_TOKEN") or None,
        config=Config(
            max_pool_connections=connections,
            connect_timeout=5,
            read_timeout=120 if patient else 5,
            retries={"total_max_attempts": 5 if patient else 2, "mode": "standard"},
            s3={"addressing_style": "path" if endpoint else "auto"},
            request_checksum_calculation="when_required",  # many S3 servers reject the newer checksums
            response_checksum_validation="when_required",
        ),
    )


def usual_settings(bucket: str, endpoint: str | None = None, region: str | None = None) -> dict[str, str]:
    """The region and endpoint, wherever the user has set them, as the variables that every library understands."""
    import botocore.session

    session = botocore.session.get_session()
    if session.get_credentials() is None:
        raise UserError(
            f"no AWS credentials for bucket {bucket!r}; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
        )
    # botocore alone passes over AWS_REGION.
    named = region or os.environ.get("AWS_REGION") or session.get_config_variable("region") or "us-east-1"
    url = ""
    with suppress(ValueError):  # its message would quote the endpoint
        url = (client := session.create_client("s3", region_name=named, endpoint_url=endpoint)).meta.endpoint_url
    if not url or "@" in url:
        raise UserError("the S3 endpoint must be an http or https URL without credentials, and the region a plain name")
    if endpoint or not urlsplit(url).netloc.startswith("s3.") or ".amazonaws.com" not in url:
        return {"AWS_REGION": named, "AWS_DEFAULT_REGION": named, "AWS_ENDPOINT_URL": url.rstrip("/")}
    return dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), region or _region_of(bucket, client) or named)


def _region_of(bucket: str, client: Any) -> str | None:
    """Not every library follows AWS's redirect to it. Even a refusal names it."""
    try:
        answer = client.head_bucket(Bucket=bucket)
    except client.exceptions.ClientError as error:
        answer = error.response
    return answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")


@contextmanager
def explained_errors(bucket: str) -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except ClientError as error:
        # Only the code: a server's message may quote the key.
        code = error.response["Error"].get("Code")
        raise UserError(f"S3 refused bucket {bucket!r} ({code}); check its name and the credentials") from None
    except BotoCoreError as error:
        raise UserError(f"cannot reach bucket {bucket!r}: {error}") from None


def split_url(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


def read_object(url: str) -> bytes:
    bucket, key = split_url(url)
    return connect(os.environ, patient=True).get_object(Bucket=bucket, Key=key)["Body"].read()
