"""Handing temporary credentials to a process or a library that can't renew them itself.

botocore knows every source: SSO, roles, `credential_process` and more. It renews the credentials here, and they are
served on loopback in the way that AWS serves a container's, which every AWS SDK understands.
"""

import json
import os
import secrets
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timezone
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from loaderkit.files.s3 import Access, credentials, kept_in_process

NO_PROFILES = {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull, "BOTO_CONFIG": os.devnull}
KNOWN_TO_EVERY_SDK = ("env", "container-role", "iam-role")  # botocore's names for sources of credentials
OTHER_SOURCES = (  # that a native SDK would try first
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_ROLE_ARN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
)

Variables = Mapping[str, str | None]  # None for one that is to be unset

_changing_variables = threading.RLock()


def are_temporary(creds: Any) -> bool:
    """Returns whether botocore knows when these credentials expire, and how to renew them."""
    return hasattr(creds, "refresh_needed")


def can_be_served(creds: Any) -> bool:
    """Returns whether these credentials are temporary and have a token. AWS's C library refuses served ones without."""
    return are_temporary(creds) and bool(creds.get_frozen_credentials().token)


def current_keys(creds: Any) -> tuple[Any, datetime | None]:
    """Returns the keys, renewed if that is due, and a time until which they last. Lasting keys have no such time."""
    creds.get_frozen_credentials()
    # Read before the keys, so that a renewal by another thread can't pair old keys with a new expiry.
    expiry = getattr(creds, "_expiry_time", None)
    return creds.get_frozen_credentials(), expiry and expiry.astimezone(timezone.utc)


class CredentialServer(ThreadingHTTPServer):
    """Serves temporary credentials to whoever has its `variables`, from a thread, until it is closed."""

    request_queue_size = 128

    def __init__(self, temporary: Any) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.temporary = temporary
        self.token = secrets.token_hex(32)
        self.secrets = [self.token]  # grows with each renewal; no log may show them
        self.failure: str | None = None  # why the last renewal failed
        self.variables = {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://127.0.0.1:{self.server_address[1]}/",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN": self.token,
        }
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def answer(self) -> dict[str, str]:
        """Returns the current keys, in the form that an AWS SDK expects."""
        keys, expiry = current_keys(self.temporary)
        assert expiry
        for secret in (keys.access_key, keys.secret_key, keys.token):
            if secret and secret not in self.secrets:
                self.secrets.append(secret)
        return {
            "AccessKeyId": keys.access_key,
            "SecretAccessKey": keys.secret_key,
            "Token": keys.token,
            "Expiration": expiry.strftime("%Y-%m-%dT%H:%M:%SZ"),
        }


class _Handler(BaseHTTPRequestHandler):
    server: CredentialServer
    timeout = 10

    def do_GET(self) -> None:
        if not secrets.compare_digest(self.headers.get("Authorization", "").encode(), self.server.token.encode()):
            self.send_error(HTTPStatus.FORBIDDEN)
            return
        try:
            body = json.dumps(self.server.answer()).encode()
        except Exception as error:  # each source fails in its own way, and its message may quote a key
            self.server.failure = f"the AWS credentials could not be renewed ({type(error).__name__}); log in again"
            warnings.warn(self.server.failure, stacklevel=1)  # a native library only says that it has none
            self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR, self.server.failure)
            return
        self.server.failure = None
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


def native_variables(access: Access) -> Variables:
    """Returns the variables with which an AWS SDK in C, C++ or Rust reaches the bucket as botocore does."""
    variables: dict[str, str | None] = {
        "AWS_REGION": access.region,
        "AWS_DEFAULT_REGION": access.region,
        "AWS_ENDPOINT_URL": access.endpoint,
        "AWS_ENDPOINT_URL_S3": None,
        # AWS's C library ignores AWS_DEFAULT_PROFILE, and would send the default profile's keys to the endpoint of the
        # profile that it names.
        "AWS_PROFILE": os.environ.get("AWS_DEFAULT_PROFILE") or os.environ.get("AWS_PROFILE"),
    }
    creds = credentials()
    if can_be_served(creds) and creds.method not in KNOWN_TO_EVERY_SDK:
        server = kept_in_process(CredentialServer, lambda: CredentialServer(creds))
        variables |= dict.fromkeys(OTHER_SOURCES) | NO_PROFILES | server.variables
    return variables


@contextmanager
def seen_by_native_code(variables: Variables) -> Iterator[None]:
    """Sets these variables for a native library that is making its client, and then puts the user's back.

    They never reach `os.environ`, so the user's own boto3 clients don't see them even meanwhile.
    """
    with _changing_variables:
        _put(variables)
        try:
            yield
        finally:
            _put({name: os.environ.get(name) for name in variables})


def _put(variables: Variables) -> None:
    for name, value in variables.items():
        if value is None:
            os.unsetenv(name)
        else:
            os.putenv(name, value)
