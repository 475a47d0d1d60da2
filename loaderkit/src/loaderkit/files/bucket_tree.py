"""A user's files in S3. Nothing here writes."""

import io
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, BinaryIO

from loaderkit.files.s3 import access_to, listing_pages, split_url
from loaderkit.files.s3_download import Download, asking_for, changed_error, read_object
from loaderkit.files.trees import Item, Listing, Result, Tree, is_hidden
from loaderkit.parallel import in_order

AT_ONCE = 32  # requests
FIRST_PAGE, PAGE = 100, 1000  # keys; a first look often needs only one
MOST_ASKED_FOR = 5000  # of more objects than that, listing their folders takes fewer requests


class Bucket(Tree):
    remote = True

    def __init__(self, root: str) -> None:
        super().__init__(root)
        self.bucket, prefix = split_url(root)
        self.prefix = f"{prefix}/" if prefix else ""
        self._stamps: dict[str, tuple[int, str]] = {}
        self._access = access_to(root)

    def _pages(self, start: str, first: int = PAGE, **settings: str) -> Iterator[tuple[list[str], list[str], bool]]:
        """Yields each page's files, its folders, and whether it is the last."""
        for page in listing_pages(self._access.client(), self.bucket, self.prefix + start, first, **settings):
            # Consoles mark a folder with an empty object.
            objects = (each for each in page.get("Contents", ()) if not each["Key"].endswith(("/", "_$folder$")))
            found = {each["Key"].removeprefix(self.prefix): (each["Size"], each["ETag"]) for each in objects}
            self._stamps |= found
            folders = [each["Prefix"].removeprefix(self.prefix) for each in page.get("CommonPrefixes", ())]
            yield list(found), folders, not page["IsTruncated"]

    def _list(self, folder: str) -> Listing:
        files, folders, whole = next(self._pages(folder, Delimiter="/"))
        return Listing(_visible(files, folder), _visible(folders, folder), whole)

    def subfolders(self, folder: str) -> list[str]:
        listing = self.glimpse(folder)
        if not listing.whole and len(listing.folders) > len(listing.files):  # else it would list all the images
            files, folders, _ = zip(*self._pages(folder, Delimiter="/"), strict=True)
            self._listings[folder] = Listing(_visible(chain(*files), folder), _visible(chain(*folders), folder))
        return self._listings[folder].folders

    def walk(self, folder: str = "") -> Iterator[tuple[str, bool]]:
        for files, _, _ in self._pages(folder, FIRST_PAGE):
            self.progress()
            yield from ((name, any(map(is_hidden, name.removeprefix(folder).split("/")))) for name in files)

    def holds(self, folder: str, wanted: Callable[[str], bool]) -> bool:
        return any(not hidden and wanted(name) for name, hidden in islice(self.walk(folder), FIRST_PAGE + PAGE))

    def is_file(self, name: str) -> bool:
        listing = self._listings.get(name[: name.rfind("/") + 1])
        return name in self._stamps or (not (listing and listing.whole) and bool(self.stamp(name)[1]))

    def starting_with(self, name: str) -> list[str]:
        return next(self._pages(name, FIRST_PAGE, Delimiter="/"))[0]

    def read(self, name: str) -> bytes:
        return read_object(self.location(name))

    def open(self, name: str, block_bytes: int = io.DEFAULT_BUFFER_SIZE) -> BinaryIO:
        return io.BufferedReader(Ranges(self, name), block_bytes)

    def stamp(self, name: str) -> tuple[int, str]:
        if name not in self._stamps:
            try:
                with asking_for(self.location(name)) as where:
                    found = self._access.client().head_object(**where)
            except FileNotFoundError:
                return 0, ""
            self._stamps[name] = found["ContentLength"], found["ETag"]
        return self._stamps[name]

    def stamps(self, names: Iterable[str]) -> Iterator[tuple[str, int, str]]:
        names = list(names)
        unknown = [name for name in names if name not in self._stamps]
        if len(unknown) > MOST_ASKED_FOR:
            folders = {name[: name.rfind("/") + 1] for name in unknown}
            list(self.each(lambda folder: list(self._pages(folder, Delimiter="/")), folders))
        else:
            list(self.each(self.stamp, unknown))
        return ((name, *self._stamps.get(name, (0, ""))) for name in names)

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        with ThreadPoolExecutor(AT_ONCE) as pool:
            yield from in_order(pool, function, items, AT_ONCE)


def _visible(names: Iterable[str], folder: str) -> list[str]:
    own = (name.removeprefix(folder).removesuffix("/") for name in names)
    return sorted(name for name in own if name and not is_hidden(name))


class Ranges(io.RawIOBase):
    """An object as a file, of which only the parts that are read are fetched. They are all of one version."""

    def __init__(self, bucket: Bucket, name: str) -> None:
        self.url = bucket.location(name)
        self.size = bucket.size(name)
        self.place = 0
        self.etag: str | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.place = (0, self.place, self.size)[whence] + offset
        return self.place

    def readinto(self, buffer: Any) -> int:
        if (end := min(self.place + len(buffer), self.size)) <= self.place:
            return 0
        with Download(self.url, self.place, end, self.etag) as download:
            data = download.readall()
        if download.object_bytes != self.size:  # since it was listed
            raise changed_error(self.url)
        self.etag = download.etag
        buffer[: len(data)] = data
        self.place += len(data)
        return len(data)
