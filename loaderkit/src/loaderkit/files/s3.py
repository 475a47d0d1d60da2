"""Reaching a bucket with the user's usual AWS settings. They are only read: `os.environ` is never changed."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from urllib.parse import urlsplit

from loaderkit.errors import UserError

CONNECTIONS = 128  # the most that a process keeps open to one bucket
PAGE_KEYS = 1000  # the most that S3 lists at once

Kept = TypeVar("Kept")

_accesses: dict[object, "Access"] = {}  # the cache of `access_to`, which forked workers inherit
_kept: dict[object, Any] = {}
_keeping = threading.RLock()


@dataclass(frozen=True)
class Access:
    """How a bucket is reached. It holds no credentials."""

    region: str
    endpoint: str | None  # None for AWS's own
    addressing_style: str  # as the user set it: "path", "virtual" or "auto"
    signed: bool = True  # False without credentials, which is how a public bucket is read
    ca_bundle: str | None = None

    @property
    def path_style(self) -> bool:
        """Whether the bucket's name goes into the URL's path. Few endpoints but AWS's take it in the host's name."""
        if self.addressing_style == "auto":
            return self.endpoint is not None
        return self.addressing_style == "path"

    @property
    def _s3_config(self) -> dict[str, str]:
        return {"addressing_style": "path" if self.path_style else self.addressing_style}

    def boto3_options(self, **config: Any) -> dict[str, Any]:
        """Returns the arguments with which boto3 or botocore makes a client. `config` is for botocore's `Config`."""
        from botocore import UNSIGNED
        from botocore.config import Config

        if not self.signed:
            config["signature_version"] = UNSIGNED
        return {
            "region_name": self.region,
            "endpoint_url": self.endpoint,
            "config": Config(s3=self._s3_config, **config),
        }

    def s3fs_options(self) -> dict[str, Any]:
        """Returns the `storage_options` of a library that reads through fsspec."""
        return {
            "anon": not self.signed,
            "endpoint_url": self.endpoint,
            "client_kwargs": {"region_name": self.region},
            "config_kwargs": {"s3": self._s3_config},
        }

    def connect(self, patient: bool = False, connections: int = 10) -> Any:
        """Returns a new client with the user's credentials. It gives up fast unless it is `patient`."""
        with _keeping:  # a session is not safe for threads
            return _create_client(_session(), self, patient, connections)

    def client(self) -> Any:
        """Returns the client that this process's threads share. It has long timeouts and more retries."""
        return kept_in_process(self, lambda: self.connect(patient=True, connections=CONNECTIONS))


def access_to(url: str, endpoint: str | None = None, region: str | None = None) -> Access:
    """Returns how to reach the bucket of this URL. An `endpoint` or `region` overrides the user's settings."""
    bucket, _ = split_url(url)
    key = (bucket, endpoint, region, _settings())
    with _keeping:
        if key not in _accesses:
            with explained_errors(bucket):
                _accesses[key] = _resolve(bucket, endpoint, region)
        return _accesses[key]


def credentials() -> Any:
    """Returns the user's credentials, or None. Temporary ones renew themselves in `get_frozen_credentials`."""
    return kept_in_process("credentials", lambda: _session().get_credentials())


def connect(variables: Mapping[str, str], patient: bool = False, connections: int = 10) -> Any:
    """Returns a client for the endpoint and keys in these AWS_* variables. The user's profiles play no part."""
    import botocore.session

    no_file = (None, None, os.devnull, None)
    session = botocore.session.get_session(
        {"profile": (None, None, None, None), "config_file": no_file, "credentials_file": no_file}
    )
    session.set_credentials(variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"])
    access = Access(variables["AWS_REGION"], variables["AWS_ENDPOINT_URL"], addressing_style="path")
    return _create_client(session, access, patient, connections)


def kept_in_process(key: object, make: Callable[[], Kept]) -> Kept:
    """Returns what `make` gave for this key. It is made again after a fork, or once an AWS_* variable has changed."""
    settings = _settings()
    with _keeping:
        if (key, settings) not in _kept:
            _kept[key, settings] = make()
        return _kept[key, settings]


def _settings() -> tuple[tuple[str, str], ...]:
    return tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))


def _forget_after_fork() -> None:
    """Drops the cached clients in a forked child. Processes sharing a connection would get each other's answers."""
    global _kept, _keeping
    _kept = {}
    _keeping = threading.RLock()


os.register_at_fork(after_in_child=_forget_after_fork)


def _session() -> Any:
    import botocore.session

    return kept_in_process("session", botocore.session.get_session)


def _create_client(session: Any, access: Access, patient: bool, connections: int) -> Any:
    options = access.boto3_options(
        max_pool_connections=connections,
        connect_timeout=5,
        read_timeout=120 if patient else 5,
        retries={"total_max_attempts": 5 if patient else 2, "mode": "standard"},
        request_checksum_calculation="when_required",  # many S3 servers reject the newer checksums
        response_checksum_validation="when_required",
    )
    return session.create_client("s3", **options)


def _resolve(bucket: str, endpoint: str | None, region: str | None) -> Access:
    """Returns the access that the user's settings give. On AWS itself, the bucket is asked for its region."""
    session = _session()
    # botocore itself ignores AWS_REGION, so it is read here.
    usual_region = os.environ.get("AWS_REGION") or session.get_config_variable("region") or "us-east-1"
    style = (session.get_config_variable("s3") or {}).get("addressing_style", "auto")
    if style not in ("auto", "path", "virtual"):
        raise UserError(f"`addressing_style` in the AWS config must be auto, path or virtual, not {style!r}")
    access = Access(
        region=region or usual_region,
        endpoint=endpoint,
        addressing_style=style,
        signed=credentials() is not None,
        ca_bundle=session.get_config_variable("ca_bundle"),
    )
    url = ""
    with suppress(ValueError):  # its message would quote the endpoint
        url = access.client().meta.endpoint_url
    if not url or "@" in url:
        raise UserError("the S3 endpoint must be an http or https URL without credentials, and the region a plain name")
    is_aws = urlsplit(url).netloc.startswith("s3.") and ".amazonaws.com" in url
    if endpoint or not is_aws:
        return replace(access, endpoint=url.rstrip("/"))
    return replace(access, region=region or _region_of(bucket, access.client()) or usual_region)


def _region_of(bucket: str, client: Any) -> str | None:
    """Returns the bucket's region, as not every library follows AWS's redirect. Even an error response names it."""
    try:
        answer = client.head_bucket(Bucket=bucket)
    except client.exceptions.ClientError as error:
        answer = error.response
    return answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")


@contextmanager
def explained_errors(bucket: str) -> Iterator[None]:
    """Turns botocore's errors into ones that name the bucket and say what to check."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except ClientError as error:
        # Only the code: a server's message may quote the key.
        code = error.response["Error"].get("Code")
        if code in ("AccessDenied", "403") and credentials() is None:
            raise UserError(
                f"no AWS credentials for bucket {bucket!r}, and S3 refused a request without them ({code}); "
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
            ) from None
        raise UserError(f"S3 refused bucket {bucket!r} ({code}); check its name and the credentials") from None
    except BotoCoreError as error:
        raise UserError(f"cannot reach bucket {bucket!r}: {error}") from None


def split_url(url: str) -> tuple[str, str]:
    """Returns the bucket and the key."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


def listing_pages(client: Any, bucket: str, prefix: str, first: int = PAGE_KEYS, **settings: str) -> Iterator[Any]:
    """Yields the pages of a listing, with up to `first` keys on the first. Only the last one may be empty.

    S3 may answer with no keys and yet say that more follow, as it does after many deletions.
    """
    asked: dict[str, Any] = {"Bucket": bucket, "Prefix": prefix, "MaxKeys": first, **settings}
    while True:
        with explained_errors(bucket):
            page = client.list_objects_v2(**asked)
        if not page["IsTruncated"]:
            yield page
            return
        if page.get("Contents") or page.get("CommonPrefixes"):
            yield page
            asked["MaxKeys"] = PAGE_KEYS
        token = page.get("NextContinuationToken")
        if not token or token == asked.get("ContinuationToken"):
            raise UserError(f"the listing of bucket {bucket!r} is cut short, and the server gives no way to continue")
        asked["ContinuationToken"] = token
