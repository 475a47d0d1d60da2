"""DALI's S3 client, which takes its settings only from variables, once, when a pipeline first reads."""

import ipaddress
import socket
from contextlib import AbstractContextManager, nullcontext
from urllib.parse import urlsplit

from loaderkit.dataset.manifest import Unsupported
from loaderkit.feeding.request import Request
from loaderkit.files.s3 import Access, split_url
from loaderkit.files.s3_credentials import native_variables, seen_by_native_code

BY_HOST = "DALI puts the bucket's name into the host's name"


def settings_for(request: Request) -> AbstractContextManager[None]:
    """Returns a context to make an iterator in, as that reads the first batch."""
    if not request.remote:
        return nullcontext()
    _require_its_addressing(request.s3, split_url(request.store)[0])
    return seen_by_native_code(native_variables(request.s3))


def _require_its_addressing(access: Access, bucket: str) -> None:
    """DALI addresses a bucket by path only where it must: at an IP address, or if the bucket's name has a dot."""
    host = urlsplit(access.endpoint).hostname if access.endpoint else None
    if "." in bucket or (host and _is_ip_address(host)):
        return
    if access.addressing_style == "path":
        raise Unsupported(f"{BY_HOST}, and `addressing_style` is path")
    if host:
        try:
            socket.getaddrinfo(f"{bucket}.{host}", None)
        except socket.gaierror:
            raise Unsupported(f"{BY_HOST}, and {bucket}.{host} is unknown; give the endpoint's IP address") from None


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
