"""The stage that downloads a dataset's archive, or takes a local one, and verifies its checksum."""

import hashlib
from pathlib import Path
from urllib.parse import urlsplit

import pycurl
from tqdm import tqdm

from loaderbench.errors import UserError
from loaderbench.host.disk import require_free_space
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.jobs import DownloadJob
from loaderbench.schema.records import DownloadResult
from loaderkit.files.retrying import is_temporary_status, with_retries

CONNECT_TIMEOUT_S = 15
STALL_TIMEOUT_S = 60  # a transfer fails if it is under one byte a second for this long
PROGRESS_INTERVAL_S = 5
READ_BYTES = 1 << 22
E_HTTP2_STREAM = 92  # libcurl's number, which pycurl has no name for
CONNECTION_FAILURES = (
    pycurl.E_COULDNT_RESOLVE_PROXY,
    pycurl.E_COULDNT_RESOLVE_HOST,
    pycurl.E_COULDNT_CONNECT,
    pycurl.E_SSL_CONNECT_ERROR,
    pycurl.E_SEND_ERROR,
    pycurl.E_GOT_NOTHING,
    pycurl.E_RECV_ERROR,
    pycurl.E_PARTIAL_FILE,
    pycurl.E_OPERATION_TIMEDOUT,
    pycurl.E_HTTP2,
    E_HTTP2_STREAM,
)


class TransferError(Exception):
    """A transfer that failed, with libcurl's code and the last HTTP status."""

    def __init__(self, code: int, message: str, status: int) -> None:
        super().__init__(message)
        self.code = code
        self.status = status


def run(job: DownloadJob) -> DownloadResult:
    archive = Path(job.archive)
    if archive.exists():
        verify(archive, job.checksum, str(archive))
    else:
        download(job.url, archive, job.checksum)
    return DownloadResult(bytes=archive.stat().st_size, checksum=job.checksum)


def download(url: str, archive: Path, checksum: str) -> None:
    """Downloads to a partial file, which a later try goes on with. It becomes the archive once it is verified."""
    shown = urlsplit(url)._replace(query="").geturl()  # a query may hold a token
    partial = archive.with_name(archive.name + ".partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    try:
        with_retries(lambda: _resume_or_restart(url, partial), _is_temporary, progress=lambda: partial.stat().st_size)
    except TransferError as error:
        raise UserError(
            f"cannot download {shown}: {error}. Set the dataset's `url` to a mirror or a local archive"
        ) from None
    try:
        verify(partial, checksum, shown)
    except UserError:
        partial.unlink()
        raise
    partial.replace(archive)


def _is_temporary(error: Exception) -> bool:
    if not isinstance(error, TransferError):
        return False
    if error.code == pycurl.E_HTTP_RETURNED_ERROR:
        return is_temporary_status(error.status)
    return error.code in CONNECTION_FAILURES


def _resume_or_restart(url: str, partial: Path) -> None:
    try:
        _fetch_rest(url, partial)
    except TransferError as error:
        if error.code != pycurl.E_RANGE_ERROR:
            raise
        partial.unlink()  # this server can't resume
        _fetch_rest(url, partial)


def _fetch_rest(url: str, partial: Path) -> None:
    """Appends what the partial file still lacks."""
    no_space: UserError | None = None  # an exception can't pass through libcurl's callback, so it is kept here
    bar = tqdm(unit="B", unit_scale=True, mininterval=PROGRESS_INTERVAL_S, desc="downloading")
    with bar, partial.open("ab") as file:
        offset = file.tell()

        def on_progress(remaining: int, received: int, *_upload: int) -> bool:
            nonlocal no_space
            beat()
            if remaining and bar.total != offset + remaining:  # the server has just told the size
                bar.total = offset + remaining
                try:
                    require_free_space(partial.parent, remaining - received, "the download")
                except UserError as error:
                    no_space = error
            bar.update(offset + received - bar.n)
            return no_space is not None  # true stops the transfer

        curl = pycurl.Curl()
        curl.setopt(pycurl.URL, url)
        curl.setopt(pycurl.WRITEDATA, file)
        curl.setopt(pycurl.RESUME_FROM_LARGE, offset)
        curl.setopt(pycurl.FOLLOWLOCATION, True)
        curl.setopt(pycurl.FAILONERROR, True)
        curl.setopt(pycurl.NETRC, pycurl.NETRC_OPTIONAL)
        curl.setopt(pycurl.CONNECTTIMEOUT, CONNECT_TIMEOUT_S)
        curl.setopt(pycurl.LOW_SPEED_LIMIT, 1)
        curl.setopt(pycurl.LOW_SPEED_TIME, STALL_TIMEOUT_S)
        curl.setopt(pycurl.NOPROGRESS, False)
        curl.setopt(pycurl.XFERINFOFUNCTION, on_progress)
        try:
            curl.perform()
        except pycurl.error as error:
            if no_space:
                raise no_space from None
            code, message = error.args
            raise TransferError(code, message, status=curl.getinfo(pycurl.RESPONSE_CODE)) from None
        finally:
            curl.close()


def verify(path: Path, checksum: str, shown: str) -> None:
    """Raises unless the file has this checksum, such as "md5:…". `shown` is the file's name in the message."""
    algorithm, _, expected = checksum.partition(":")
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with path.open("rb") as file:
        while block := file.read(READ_BYTES):
            beat()
            digest.update(block)
    if digest.hexdigest() != expected:
        raise UserError(
            f"{shown} has checksum {algorithm}:{digest.hexdigest()}, not {checksum}. "
            "If it is meant to differ, set the dataset's `checksum`"
        )
