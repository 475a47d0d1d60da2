"""Deep Lake in S3. It takes keys only when it opens a table, so the table is opened again before they expire."""

import os
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from typing import Any

from loaderkit.errors import Unsupported
from loaderkit.files.s3 import Access, credentials
from loaderkit.files.s3_credentials import are_temporary, current_keys

MARGIN = timedelta(minutes=5)  # botocore has new keys at least 10 minutes before the old ones expire

Open = Callable[[dict[str, str]], Any]  # from Deep Lake's `creds` to a map-style dataset


def open_in_s3(access: Access, open_first: Open, open_again: Open) -> Any:
    """Returns the dataset that `open_first` opens. Whenever temporary keys are renewed, `open_again` reopens it."""
    if access.endpoint and not access.path_style:
        raise Unsupported("Deep Lake addresses an S3 endpoint only by path, and `addressing_style` is virtual")
    if not access.signed and os.environ.get("AWS_PROFILE"):
        raise Unsupported("Deep Lake crashes on a profile that has no credentials; unset AWS_PROFILE")
    source = credentials()
    if are_temporary(source):
        return Renewed(access, open_first, open_again)
    return open_first(_creds(access, source.get_frozen_credentials() if source else None))


class Renewed:
    """A map-style dataset that opens its table again whenever the keys are renewed."""

    def __init__(self, access: Access, open_first: Open, open_again: Open) -> None:
        self.access = access
        self.open_again = open_again
        self.keys, self.expiry = current_keys(credentials())
        self.dataset = open_first(_creds(access, self.keys))

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitems__(self, indices: list[int]) -> list[Any]:
        if self.expiry and self.expiry - datetime.now(timezone.utc) < MARGIN:
            self._renew()
        if hasattr(self.dataset, "__getitems__"):
            return self.dataset.__getitems__(indices)
        return [self.dataset[index] for index in indices]

    def _renew(self) -> None:
        keys, self.expiry = current_keys(credentials())
        if keys != self.keys:
            self.keys = keys
            self.dataset = self.open_again(_creds(self.access, keys))


def _creds(access: Access, keys: Any) -> dict[str, str]:
    creds = {"aws_region": access.region, "endpoint_url": access.endpoint}
    if keys:
        creds["aws_access_key_id"] = keys.access_key
        creds["aws_secret_access_key"] = keys.secret_key
        creds["aws_session_token"] = keys.token
    return {name: value for name, value in creds.items() if value}
