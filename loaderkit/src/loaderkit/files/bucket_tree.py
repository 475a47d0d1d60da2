"""A user's files in S3. Nothing here writes."""

import io
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from loaderkit.files.s3 import access_to, listing_pages, split_url
from loaderkit.files.s3_download import Download, asking_for, changed_error, read_object
from loaderkit.files.trees import Item, Listing, Result, Tree, is_hidden
from loaderkit.parallel import in_order

AT_ONCE = 32  # requests
FIRST_PAGE = 100  # keys; few, as a caller often needs only the first file
PAGE = 1000
FOLDER_MARKS = ("/", "_$folder$")  # endings of the empty objects that S3 consoles create to mark a folder
MOST_ASKED_FOR = 5000  # for more objects than this, listing their folders takes fewer requests than a HEAD each


class Page(NamedTuple):
    """One page of a listing, with names relative to the tree's root."""

    files: list[str]
    folders: list[str]
    is_last: bool


class Bucket(Tree):
    """The objects below a prefix. It keeps the size and the ETag of each one that it has listed."""

    remote = True

    def __init__(self, root: str) -> None:
        super().__init__(root)
        self.bucket, prefix = split_url(root)
        self.prefix = f"{prefix}/" if prefix else ""
        self._stamps: dict[str, tuple[int, str]] = {}
        self._access = access_to(root)

    def _pages(self, start: str, first: int = PAGE, **settings: str) -> Iterator[Page]:
        """Yields pages of the names that begin with `start`, at most `first` on page one. `settings` go to S3."""
        for page in listing_pages(self._access.client(), self.bucket, self.prefix + start, first, **settings):
            files = []
            for listed in page.get("Contents", ()):
                if not listed["Key"].endswith(FOLDER_MARKS):
                    name = listed["Key"].removeprefix(self.prefix)
                    self._stamps[name] = (listed["Size"], listed["ETag"])
                    files.append(name)
            folders = [listed["Prefix"].removeprefix(self.prefix) for listed in page.get("CommonPrefixes", ())]
            yield Page(files, folders, is_last=not page["IsTruncated"])

    def _list(self, folder: str) -> Listing:
        page = next(self._pages(folder, Delimiter="/"))
        return Listing(_visible(page.files, folder), _visible(page.folders, folder), whole=page.is_last)

    def _list_whole(self, folder: str) -> Listing:
        files: list[str] = []
        folders: list[str] = []
        for page in self._pages(folder, Delimiter="/"):
            files += page.files
            folders += page.folders
        return Listing(_visible(files, folder), _visible(folders, folder))

    def subfolders(self, folder: str) -> list[str]:
        listing = self.glimpse(folder)
        # Finish a partial listing only if it is mostly folders. Otherwise that would list every image.
        if not listing.whole and len(listing.folders) > len(listing.files):
            self._listings[folder] = self._list_whole(folder)
        return self._listings[folder].folders

    def walk(self, folder: str = "") -> Iterator[tuple[str, bool]]:
        for page in self._pages(folder, FIRST_PAGE):
            self.progress()
            for name in page.files:
                parts = name.removeprefix(folder).split("/")
                yield name, any(map(is_hidden, parts))

    def holds(self, folder: str, wanted: Callable[[str], bool]) -> bool:
        """Looks only at the first two pages of the listing."""
        return any(not hidden and wanted(name) for name, hidden in islice(self.walk(folder), FIRST_PAGE + PAGE))

    def is_file(self, name: str) -> bool:
        if name in self._stamps:
            return True
        listing = self._listings.get(_folder_of(name))
        if listing and listing.whole:
            return False
        _, etag = self.stamp(name)
        return bool(etag)

    def has_listed(self, name: str) -> bool:
        """Returns whether an object's `stamp` is known, so that it takes no request."""
        return name in self._stamps

    def starting_with(self, name: str) -> list[str]:
        return next(self._pages(name, FIRST_PAGE, Delimiter="/")).files

    def read(self, name: str) -> bytes:
        return read_object(self.location(name))

    def open(self, name: str, block_bytes: int = io.DEFAULT_BUFFER_SIZE) -> BinaryIO:
        return io.BufferedReader(Ranges(self, name), block_bytes)

    def stamp(self, name: str) -> tuple[int, str]:
        if name not in self._stamps:
            try:
                with asking_for(self.location(name)) as where:
                    head = self._access.client().head_object(**where)
            except FileNotFoundError:
                return 0, ""
            self._stamps[name] = (head["ContentLength"], head["ETag"])
        return self._stamps[name]

    def stamps(self, names: Iterable[str]) -> Iterator[tuple[str, int, str]]:
        names = list(names)
        unknown = [name for name in names if name not in self._stamps]
        if len(unknown) > MOST_ASKED_FOR:
            list(self.each(self._list_whole, set(map(_folder_of, unknown))))
        else:
            list(self.each(self.stamp, unknown))
        return ((name, *self._stamps.get(name, (0, ""))) for name in names)

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        with ThreadPoolExecutor(AT_ONCE) as pool:
            yield from in_order(pool, function, items, AT_ONCE)


def _folder_of(name: str) -> str:
    return name[: name.rfind("/") + 1]


def _visible(names: Iterable[str], folder: str) -> list[str]:
    """Returns the names within their folder, sorted and without the hidden ones."""
    short_names = (name.removeprefix(folder).removesuffix("/") for name in names)
    return sorted(name for name in short_names if name and not is_hidden(name))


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
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self.place, io.SEEK_END: self.size}
        self.place = origins[whence] + offset
        return self.place

    def readinto(self, buffer: Any) -> int:
        end = min(self.place + len(buffer), self.size)
        if end <= self.place:
            return 0
        with Download(self.url, self.place, end, self.etag) as download:
            data = download.readall()
        if download.object_bytes != self.size:  # it has changed since it was listed
            raise changed_error(self.url)
        self.etag = download.etag
        buffer[: len(data)] = data
        self.place += len(data)
        return len(data)
