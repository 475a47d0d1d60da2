"""A plain S3 client, for uploads, indexes and measuring the link."""

import os
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from loaderbench.errors import UserError
from loaderbench.records import Json

PROBE_NAME = "probe"
PROBE_BYTES = 16_000_000


def connect(variables: Mapping[str, str], patient: bool = False) -> Any:
    """A client for the endpoint and credentials in these AWS_* variables. It gives up fast unless `patient`."""
    endpoint = variables.get("AWS_ENDPOINT_URL")
    return botocore.session.get_session().create_client(
        "s3",
        region_name=variables["AWS_REGION"],
        endpoint_url=endpoint,
        aws_access_key_id=variables["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=variables["AWS_SECRET_ACCESS_KEY"],
        aws_session_token=variables.get("AWS_SESSION_TOKEN"),
        config=Config(
            connect_timeout=5,
            read_timeout=120 if patient else 5,
            retries={"total_max_attempts": 5 if patient else 2, "mode": "standard"},
            s3={"addressing_style": "path" if endpoint else "auto"},
            request_checksum_calculation="when_required",  # many S3 servers reject the newer checksums
            response_checksum_validation="when_required",
        ),
    )


def own_bucket_variables(storage: Json) -> dict[str, str]:
    """Resolve the standard AWS settings once, into the variables that every library understands."""
    session = botocore.session.get_session()
    with explained_errors(storage["bucket"]):
        credentials = session.get_credentials()
        if credentials is None:
            raise UserError(
                f"no AWS credentials for bucket {storage['bucket']!r}; "
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
            )
        frozen = credentials.get_frozen_credentials()
        region = storage["region"] or session.get_config_variable("region") or "us-east-1"
    variables = {
        "AWS_ACCESS_KEY_ID": frozen.access_key,
        "AWS_SECRET_ACCESS_KEY": frozen.secret_key,
        "AWS_SESSION_TOKEN": frozen.token,
        "AWS_REGION": region,
        "AWS_DEFAULT_REGION": region,
        "AWS_ENDPOINT_URL": storage["endpoint"],
    }
    return {name: value for name, value in variables.items() if value}


@contextmanager
def explained_errors(bucket: str) -> Iterator[None]:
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


def measure_link(variables: Mapping[str, str], root: str) -> Json:
    """The time to fetch one byte, and the rate of one download, from the probe that lies beside each store."""
    bucket, key = split_url(f"{root}/{PROBE_NAME}")
    client = connect(variables)
    with explained_errors(bucket):
        round_trips = []
        for _ in range(4):
            started = time.perf_counter()
            client.get_object(Bucket=bucket, Key=key, Range="bytes=0-0")["Body"].read()
            round_trips.append(time.perf_counter() - started)
        body = client.get_object(Bucket=bucket, Key=key)["Body"]
        body.read(1 << 16)
        started, received = time.perf_counter(), 0
        while time.perf_counter() - started < 0.3 and (block := body.read(1 << 16)):
            received += len(block)
        seconds = time.perf_counter() - started
        body.close()
    client.close()
    # The first request also pays for connecting.
    return {"latency_ms": 1000 * statistics.median(round_trips[1:]), "bandwidth_mb_s": received / seconds / 1e6}
