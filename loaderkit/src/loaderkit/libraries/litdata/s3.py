"""The obstore client through which LitData downloads its chunks.

The one that LitData builds refuses http, can't read without credentials, leaves the bucket out of a virtual host's
name, and holds temporary credentials for 45 minutes whenever they expire. LitData has no setting for any of that.
"""

from typing import Any
from urllib.parse import urlsplit

from litdata.streaming import downloader

from loaderkit.files.s3 import Access, access_to, credentials, split_url
from loaderkit.files.s3_credentials import current_keys

# LitData's own settings, for the boto3 client that fetches the index.
RETRIES = {"max_attempts": 1000, "mode": "adaptive"}

_accesses: dict[str, Access] = {}  # by bucket; the user's other LitData datasets keep their own settings
_build_its_store = downloader._build_obstore_s3_store


def use_own_store_for(url: str) -> None:
    _accesses[split_url(url)[0]] = access_to(url)
    downloader._build_obstore_s3_store = _build_store


def _build_store(bucket: str, client: Any) -> Any:
    from obstore.store import S3Store

    if bucket not in _accesses:
        return _build_its_store(bucket, client)
    access = _accesses[bucket]
    endpoint = urlsplit(client.client.meta.endpoint_url)
    virtual = access.addressing_style == "virtual"
    if virtual:
        endpoint = endpoint._replace(netloc=f"{bucket}.{endpoint.netloc}")
    return S3Store(
        bucket,
        region=access.region,
        endpoint=endpoint.geturl(),
        virtual_hosted_style_request=virtual,
        skip_signature=not access.signed,
        credential_provider=_keys if access.signed else None,
        client_options=downloader._OBSTORE_CLIENT_OPTIONS | {"allow_http": endpoint.scheme == "http"},
    )


def _keys() -> dict[str, Any]:
    keys, expiry = current_keys(credentials())
    return {
        "access_key_id": keys.access_key,
        "secret_access_key": keys.secret_key,
        "token": keys.token or None,
        "expires_at": expiry,
    }
