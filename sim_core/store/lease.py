"""One owner at a time in a bucket: an object that the owner keeps rewriting, by conditional put.

No two clocks are compared. The owner trusts its lease for half its term after a renewal, by its
own clock. Another takes it over only once it has stood unchanged for the whole term.
"""

import contextlib
import threading
import time
import uuid

from sim_core.errors import InputError, StoreUnwritable
from sim_core.store.frames import FORMAT
from sim_core.store.s3 import Bucket, Stored, Unconditional

TERM_S = 10.0
RENEWALS_PER_TERM = 5

_FREE = b""  # As the lock of a local folder is, so that a copy of one is free.


class Lease:
    """The lease at `key`. `folder` names what it guards."""

    def __init__(self, bucket: Bucket, key: str, folder: str) -> None:
        self._bucket, self._key, self._folder = bucket, key, folder
        self._holder = b"%d %b" % (FORMAT, uuid.uuid4().hex.encode())
        self._renewals = 0
        self._bare_etags = False
        self._etag: str | None = None
        self._renewed = (0.0, 0.0)
        self._renewing = threading.RLock()
        self._released = threading.Event()

    def is_held(self) -> bool:
        """Return whether anyone has renewed it within its term."""
        return _is_live(self._read())

    def take(self) -> bool:
        """Return whether it is now ours, after waiting out the term of an owner that died."""
        found, deadline = self._read(), time.monotonic() + TERM_S
        while found and _is_live(found) and time.monotonic() < deadline:
            time.sleep(TERM_S / 40)
            before, found = found, self._read()
            if found and found.etag != before.etag and found.content != _FREE:
                return False
        try:
            if not (self._take_over(found.etag) if found else self._write(IfNoneMatch="*")):
                return False
            # A renewal must succeed, and a write on a false condition must not.
            if not self._take_over(self._etag):
                return False
            if self._write(IfNoneMatch="*") or self._write(IfMatch=self._spelled(f'"{"0" * 32}"')):
                raise Unconditional(self._bucket.server)
        except Unconditional:
            if self._etag and not found:
                self._bucket.delete(self._key)
            raise
        except StoreUnwritable as error:
            raise InputError(str(error)) from None
        threading.Thread(target=self._keep, daemon=True).start()
        return True

    def confirm(self) -> None:
        """Return only if nobody else can be the owner now. Raises `StoreUnwritable`."""
        if not self._is_fresh():
            with self._renewing:
                while not self._is_fresh():
                    self._renew()

    def release(self) -> None:
        """Free it at once, unless it is lost or the server is away."""
        self._released.set()
        with self._renewing, contextlib.suppress(StoreUnwritable):
            if etag := self._etag:
                self._etag = None
                self._bucket.put(self._key, _FREE, prompt=True, IfMatch=self._spelled(etag))

    def _take_over(self, etag: str | None) -> bool:
        """Write over this version, unless a rival has. Raises `Unconditional` if nobody can.

        Ceph and DigitalOcean Spaces give an ETag in quotes, but take it only without them.
        """
        for _ in range(2):
            if etag and self._write(IfMatch=self._spelled(etag)):
                return True
            if not (now := self._read()) or now.etag != etag:
                return False
            self._bare_etags = not self._bare_etags
        raise Unconditional(self._bucket.server)

    def _spelled(self, etag: str) -> str:
        return etag.strip('"') if self._bare_etags else etag

    def _is_fresh(self) -> bool:
        # Only the wall clock counts the time for which a machine was suspended.
        since = max(time.monotonic() - self._renewed[0], time.time() - self._renewed[1])
        return self._etag is not None and since < TERM_S / 2

    def _keep(self) -> None:
        while self._etag and not self._released.wait(TERM_S / RENEWALS_PER_TERM):
            with self._renewing, contextlib.suppress(StoreUnwritable):
                self._renew()

    def _renew(self) -> None:
        while self._etag and not self._write(IfMatch=self._spelled(self._etag)):
            # A renewal that we gave up on may have arrived after all.
            found = self._read()
            ours = found and found.content.startswith(self._holder) and found.etag != self._etag
            self._etag = found.etag if found and ours else None
        if self._etag is None:
            raise StoreUnwritable(
                f"Another sweep took over {self._folder} while this one was stalled or cut off, "
                "so this one writes nothing more. That sweep continues from what is committed."
            )

    def _write(self, **condition: str) -> bool:
        self._renewals += 1
        content, began = b"%b %d" % (self._holder, self._renewals), (time.monotonic(), time.time())
        if etag := self._bucket.put(self._key, content, prompt=True, **condition):  # type: ignore[arg-type]
            self._etag, self._renewed = etag, began
        return etag is not None

    def _read(self) -> Stored | None:
        try:
            return self._bucket.get(self._key, prompt=True)
        except FileNotFoundError:
            return None


def _is_live(found: Stored | None) -> bool:
    # Both of the server's times are rounded down to a second.
    return found is not None and found.content != _FREE and found.age < TERM_S + 1
