"""Fetch an archive with resume and progress, or take a local one, and verify its checksum."""

import hashlib
from pathlib import Path
from urllib.parse import urlsplit

import pycurl
from tqdm import tqdm

from loaderbench.disk import require_free_space
from loaderbench.errors import UserError
from loaderbench.heartbeat import beat
from loaderbench.model.jobs import DownloadJob
from loaderbench.model.records import DownloadResult

ATTEMPTS = 5
INTERRUPTIONS = (pycurl.E_PARTIAL_FILE, pycurl.E_RECV_ERROR, pycurl.E_OPERATION_TIMEDOUT)


def run(job: DownloadJob) -> DownloadResult:
    archive = Path(job.archive)
    if archive.exists():
        verify(archive, job.checksum, str(archive))
    else:
        download(job.url, archive, job.checksum)
    return DownloadResult(bytes=archive.stat().st_size, checksum=job.checksum)


def download(url: str, archive: Path, checksum: str) -> None:
    shown = urlsplit(url)._replace(query="").geturl()  # a query may hold a token
    partial = archive.with_name(archive.name + ".partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    for attempt in range(1, ATTEMPTS + 1):
        try:
            _fetch_rest(url, partial)
            break
        except pycurl.error as error:
            code, message = error.args
            if code == pycurl.E_RANGE_ERROR:  # this server can't resume
                partial.unlink()
            if attempt == ATTEMPTS or code not in (*INTERRUPTIONS, pycurl.E_RANGE_ERROR):
                raise UserError(
                    f"cannot download {shown}: {message}. Set the dataset's `url` to a mirror or a local archive"
                ) from None
    try:
        verify(partial, checksum, shown)
    except UserError:
        partial.unlink()
        raise
    partial.replace(archive)


def _fetch_rest(url: str, partial: Path) -> None:
    refusal: list[UserError] = []
    with partial.open("ab") as file, tqdm(unit="B", unit_scale=True, mininterval=5, desc="downloading") as bar:
        offset = file.tell()

        def on_progress(remaining: int, received: int, *_upload: int) -> bool:
            beat()
            if remaining and bar.total != offset + remaining:
                bar.total = offset + remaining
                try:
                    require_free_space(partial.parent, remaining - received, "the download")
                except UserError as error:
                    refusal.append(error)
            bar.update(offset + received - bar.n)
            return bool(refusal)  # true stops the transfer

        curl = pycurl.Curl()
        curl.setopt(pycurl.URL, url)
        curl.setopt(pycurl.WRITEDATA, file)
        curl.setopt(pycurl.RESUME_FROM_LARGE, offset)
        curl.setopt(pycurl.FOLLOWLOCATION, True)
        curl.setopt(pycurl.FAILONERROR, True)
        curl.setopt(pycurl.NETRC, pycurl.NETRC_OPTIONAL)
        curl.setopt(pycurl.CONNECTTIMEOUT, 15)
        curl.setopt(pycurl.LOW_SPEED_LIMIT, 1)
        curl.setopt(pycurl.LOW_SPEED_TIME, 60)
        curl.setopt(pycurl.NOPROGRESS, False)
        curl.setopt(pycurl.XFERINFOFUNCTION, on_progress)
        try:
            curl.perform()
        except pycurl.error:
            if refusal:
                raise refusal[0] from None
            raise
        finally:
            curl.close()


def verify(path: Path, checksum: str, shown: str) -> None:
    algorithm, _, expected = checksum.partition(":")
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            beat()
            digest.update(block)
    if digest.hexdigest() != expected:
        raise UserError(
            f"{shown} has checksum {algorithm}:{digest.hexdigest()}, not {checksum}. "
            "If it is meant to differ, set the dataset's `checksum`"
        )
