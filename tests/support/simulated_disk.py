"""A disk in memory that knows which writes a power cut could drop."""

import contextlib
import errno
import threading
from pathlib import Path

from sim_core.store.disk import Disk


class File:
    def __init__(self, content, synced=False):
        self.content = content
        self.synced = synced


FOLDER = File(None, synced=True)


class SimulatedDisk(Disk):
    """`before_change` is called ahead of every operation that changes anything."""

    def __init__(self, entries=None):
        self.entries = dict(entries or {Path("/"): FOLDER})
        self.durable = dict(self.entries)
        self.before_change = lambda: None
        self._turn = threading.RLock()

    def after_power_cut(self, rng=None):
        """Return the disk as it might come back. Without `rng`, all that is unsynced is lost."""
        kept = {}
        for path in sorted(self.entries.keys() | self.durable.keys()):
            lucky = rng is not None and rng.random() < 0.5
            file = (self.entries if lucky else self.durable).get(path)
            if file is not None and (path.parent in kept or path == Path("/")):
                torn = (
                    file.content and file.content[: rng.randrange(len(file.content)) if rng else 0]
                )
                kept[path] = file if file.synced else File(torn, synced=True)
        return SimulatedDisk(kept)

    def read(self, path, offset=0, length=-1):
        return self._existing(path).content[offset : None if length < 0 else offset + length]

    def names(self, folder):
        with self._turn:
            self._existing(folder)
            size = len(folder.parts)
            return [p.name for p in self.entries if p.parts[:-1] == folder.parts[:size]]

    def write(self, path, content, mode):
        with self._changing():
            self._add(path, File(content))

    def sync(self, path):
        with self._changing():
            if self._existing(path) is not FOLDER:
                self.entries[path].synced = True
                return
            self.durable = {p: f for p, f in self.durable.items() if p.parts[:-1] != path.parts}
            self.durable |= {p: f for p, f in self.entries.items() if p.parts[:-1] == path.parts}

    def link(self, source, target):
        with self._changing():
            self._add(target, self._existing(source))

    def rename(self, source, target):
        with self._changing():
            self._existing(target.parent)
            self.entries[target] = self.entries.pop(source)

    def unlink(self, path):
        with self._changing():
            self.entries.pop(path, None)

    def mkdir(self, folder):
        with self._changing(), contextlib.suppress(FileExistsError):
            self._add(folder, FOLDER)

    def lock(self, path):
        with self._changing():
            self.entries.setdefault(path, File(b""))
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def _changing(self):
        with self._turn:
            self.before_change()
            yield

    def _existing(self, path):
        if (file := self.entries.get(path)) is None:
            raise FileNotFoundError(errno.ENOENT, "No such file")
        return file

    def _add(self, path, file):
        self._existing(path.parent)
        if path in self.entries:
            raise FileExistsError
        self.entries[path] = file
