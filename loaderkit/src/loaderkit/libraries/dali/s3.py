"""DALI's S3 client, which reads its settings from environment variables, once, at a pipeline's first read."""

import ipaddress
import socket
from contextlib import AbstractContextManager, nullcontext
from urllib.parse import urlsplit

from loaderkit.errors import Unsupported, UserError
from loaderkit.feeding.request import Request
from loaderkit.files.s3 import Access, split_url
from loaderkit.files.s3_credentials import native_variables, seen_by_native_code

BY_HOST = "DALI puts the bucket's name into the host's name"
UNKNOWN_NAME_ERRORS = (socket.EAI_NONAME, socket.EAI_NODATA)


def settings_for(request: Request) -> AbstractContextManager[None]:
    """Returns a context with the S3 settings. Create DALI's iterator inside it: creating it reads the first batch."""
    if not request.remote:
        return nullcontext()
    _require_reachable_bucket(request.s3, split_url(request.store)[0])
    return seen_by_native_code(native_variables(request.s3))


def _require_reachable_bucket(access: Access, bucket: str) -> None:
    """Raises Unsupported if DALI can't address this bucket, and UserError if a failing name server leaves that open.

    DALI asks for bucket.host, unless the host is an IP address or the bucket's name has a dot.
    """
    host = urlsplit(access.endpoint).hostname if access.endpoint else None
    if "." in bucket or (host and _is_ip_address(host)):
        return
    if access.addressing_style == "path":
        raise Unsupported(f"{BY_HOST}, and `addressing_style` is path")
    if host:
        _require_known_host(f"{bucket}.{host}")


def _require_known_host(host: str) -> None:
    try:
        socket.getaddrinfo(host, None)
    except socket.gaierror as error:
        advice = "give the endpoint's IP address"
        if error.errno in UNKNOWN_NAME_ERRORS:
            raise Unsupported(f"{BY_HOST}, and {host} is unknown; {advice}") from None
        # A study keeps "unsupported" as a lasting result, but tries a failure again.
        raise UserError(f"{BY_HOST}, and looking up {host} failed ({error.strerror}); try again, or {advice}") from None


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
