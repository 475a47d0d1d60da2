"""Downloading an object from S3, and going on from where a connection breaks off."""

import errno
import io
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from loaderkit.errors import UserError
from loaderkit.files.s3 import access_to, explained_errors, split_url

PIECE_BYTES = 1 << 16  # read at a time; a break loses the piece that it falls in
PAUSES_S = (0, 0.25, 0.5, 1, 2, 4)  # before each new try, while no byte arrives


def read_object(url: str) -> bytes:
    with Download(url) as download:
        return download.readall()


class Download(io.RawIOBase):
    """An object's bytes from `start` up to `stop`, as a stream. They all belong to one version of the object.

    That is the version with this `etag`, or without one the version that answers first.
    """

    def __init__(self, url: str, start: int = 0, stop: int | None = None, etag: str | None = None) -> None:
        self.url = url
        self.etag = etag
        self.object_bytes = 0  # of the whole object
        self._place = start
        self._stop = stop
        self._body: Any = None
        self._client = access_to(url).client()
        self._request()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._next_piece(min(len(buffer), PIECE_BYTES))
        buffer[: len(piece)] = piece
        return len(piece)

    def readall(self) -> bytes:
        whole = io.BytesIO()
        while piece := self._next_piece(PIECE_BYTES):
            whole.write(piece)
        return whole.getvalue()

    def close(self) -> None:
        if self._body is not None:
            self._body.close()
        super().close()

    def _next_piece(self, size: int) -> bytes:
        """Returns up to `size` more bytes. It resumes a body that breaks off, which botocore's retries don't cover."""
        from botocore.exceptions import BotoCoreError
        from urllib3.exceptions import HTTPError

        pauses = iter(PAUSES_S)
        while True:
            try:
                piece = self._body.read(size)
            except (BotoCoreError, HTTPError, OSError) as error:
                pause_s = next(pauses, None)
                if pause_s is None or not self.etag:  # without an ETag, the rest might be of another version
                    cause = type(error).__name__
                    raise UserError(
                        f"the download of {self.url} broke off, and could not be resumed ({cause})"
                    ) from None
                self._body.close()
                time.sleep(pause_s)
                self._request()
            else:
                self._place += len(piece)
                return piece

    def _request(self) -> None:
        """Asks for the bytes that are still to come."""
        conditions = {}
        if self._place or self._stop is not None:
            last = "" if self._stop is None else self._stop - 1
            conditions["Range"] = f"bytes={self._place}-{last}"
        if self.etag:
            conditions["IfMatch"] = self.etag
        with asking_for(self.url) as where:
            answer = self._client.get_object(**where, **conditions)
        self._body = answer["Body"]
        if self.etag and answer.get("ETag") != self.etag:  # some servers ignore If-Match
            raise changed_error(self.url)
        part = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", answer.get("ContentRange", ""))
        if "Range" in conditions and not (part and int(part[1]) == self._place):
            raise UserError(f"the server of {self.url} can't send a part of an object")
        self.object_bytes = int(part[2]) if part else answer.get("ContentLength", 0)
        self.etag = answer.get("ETag")


@contextmanager
def asking_for(url: str) -> Iterator[dict[str, str]]:
    """Gives the arguments that name an object to a client, and explains the errors of a request for it."""
    from botocore.exceptions import ClientError

    bucket, key = split_url(url)
    with explained_errors(bucket):
        try:
            yield {"Bucket": bucket, "Key": key}
        except ClientError as error:
            code = error.response["Error"].get("Code")
            if code in ("NoSuchKey", "404"):
                raise FileNotFoundError(errno.ENOENT, "No such object", url) from None
            if code in ("PreconditionFailed", "412", "InvalidRange"):
                raise changed_error(url) from None
            raise


def changed_error(url: str) -> UserError:
    return UserError(f"{url} changed while it was being read; run it again")
