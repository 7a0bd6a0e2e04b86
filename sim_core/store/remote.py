"""An output folder in an S3 bucket. It keeps the promises of `Folder` by conditional put."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from sim_core.store.address import Address
from sim_core.store.disk import Folder
from sim_core.store.lease import Lease
from sim_core.store.s3 import Bucket

REQUESTS_AT_ONCE = 8

_PLACE = ("AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION")
_IDENTITY = ("AWS_ACCESS_KEY_ID", "AWS_PROFILE")

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class RemoteFolder(Folder):
    """Objects under `root`. While it is locked, it writes only as long as the lock holds.

    A failed read raises `StoreUnwritable` too. No file is private: the bucket's rules decide.
    The `lent` settings fill in for those that this process lacks, and go with it when pickled.
    """

    is_remote = True
    root: Address

    def __init__(self, root: Address, lent: Mapping[str, str]) -> None:
        # Credentials come as a set, and two sets must not be mixed.
        has_its_own = any(name in os.environ for name in _IDENTITY)
        for name, value in lent.items():
            if name in _PLACE or not has_its_own:
                os.environ.setdefault(name, value)
        self.root = root
        self._lent = lent
        self._bucket = Bucket(root.bucket)
        self._lease: Lease | None = None

    @property
    def identity(self) -> str:
        return f"{self._bucket.server} {self.root}"

    def settings(self, *, with_credentials: bool) -> dict[str, str]:
        found = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        # It may come from a file, and a process without it would turn to Amazon.
        if not self._bucket.server.endswith(".amazonaws.com"):
            found["AWS_ENDPOINT_URL"] = self._bucket.url
        return {name: value for name, value in found.items() if with_credentials or name in _PLACE}

    def read(self, name: str, offset: int = 0, length: int = -1) -> bytes:
        return self._bucket.get(self._key(name), offset, length).content

    def names(self, folder: str) -> list[str]:
        found = self._bucket.names(prefix := f"{self._key(folder)}/".lstrip("/"))
        if found and not folder and not self._bucket.holds_any(prefix):
            return []  # So that a prefix whose objects were all removed counts as new.
        return sorted({name for name in found if name and not name.startswith(".")})

    def create(self, name: str, content: bytes) -> bool:
        etag = self._bucket.put(self._key(name), content, before=self._confirm, IfNoneMatch="*")
        return etag is not None

    def replace(self, name: str, content: bytes, *, private: bool = False) -> None:
        self._bucket.put(self._key(name), content, before=self._confirm)

    def delete(self, name: str) -> None:
        self._bucket.delete(self._key(name), self._confirm)

    def swap(self, old: Sequence[str], new: Mapping[str, str]) -> None:
        for name in old:
            self.delete(name)
        for source, target in new.items():
            self.replace(target, self.read(source))
            self.delete(source)

    def each(self, use: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        waiting = iter(items)
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            first = itertools.islice(waiting, REQUESTS_AT_ONCE)
            started = deque(pool.submit(use, item) for item in first)
            while started:
                yield started.popleft().result()
                started.extend(pool.submit(use, item) for item in itertools.islice(waiting, 1))

    @contextlib.contextmanager
    def locked(self, name: str) -> Iterator[None]:
        lease = Lease(self._bucket, self._key(name), self.root)
        if not lease.take():
            raise BlockingIOError
        self._lease = lease
        try:
            yield
        finally:
            lease.release()
            self._lease = None

    def is_locked(self, name: str, *, untouched: bool = False) -> bool:
        """Return whether the lease is held, which only takes reading it."""
        return Lease(self._bucket, self._key(name), self.root).is_held()

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteFolder, (self.root, self._lent)

    def _key(self, name: str) -> str:
        return (self.root / name).key

    def _confirm(self) -> None:
        if self._lease:
            self._lease.confirm()
