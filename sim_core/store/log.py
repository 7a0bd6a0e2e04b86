"""A log of numbered commits with one writer, which anyone can stop by sealing it.

Commit N is the file `N-N`, created only if absent. Sealing takes the next number, so the writer's
next commit fails. To keep files few, commits A to B are later joined into the file `A-B`.
"""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sim_core.errors import Fenced
from sim_core.store.disk import Folder
from sim_core.store.frames import Line, frame, unframe

JOIN_COMMITS = 256
JOIN_BYTES = 8_000_000

_SEAL = "sealed"
_NAME = re.compile(r"(\d{9})-(\d{9})")


class _File(NamedTuple):
    first: int
    last: int


class Log:
    """The log in the folder `name`. `damaged` collects the files that reading found unsound."""

    def __init__(self, folder: Folder, name: str) -> None:
        self._folder = folder
        self._name = name
        self._written = 0
        self._read = 0
        self._unjoined: list[bytes] = []
        self.damaged: set[str] = set()
        self.sealed = False

    def append(self, records: Sequence[object]) -> None:
        """Commit `records` durably, all or none. Raises `Fenced` once the log is sealed."""
        number = self._written + 1
        content = frame(number, records)
        if not self._folder.create(self._path(_File(number, number)), content):
            raise Fenced(self._name)
        self._written = number
        # The newest commit is left out, so that a listing made meanwhile still finds the end.
        if len(self._unjoined) >= JOIN_COMMITS or sum(map(len, self._unjoined)) >= JOIN_BYTES:
            self._join(number - len(self._unjoined), self._unjoined)
            self._unjoined = []
        self._unjoined.append(content)

    def close(self) -> None:
        """Do now, in a bucket, most of what `tidy` would cost the one owner of many writers."""
        if self._folder.is_remote:
            self._join(self._written - len(self._unjoined) + 1, self._unjoined[:-1])
            self._unjoined = self._unjoined[-1:]

    def seal(self) -> None:
        """Make every later `append` fail. A log may be sealed more than once."""
        while True:
            number = self._end() + 1
            seal = self._path(_File(number, number))
            if self._folder.create(seal, frame(number, [_SEAL])):
                if self._end() == number:
                    return
                # The writer got past this number, and freed its name by joining.
                self._folder.delete(seal)

    def tidy(self) -> None:
        """Join a sealed log's last single commits, and remove those already joined."""
        with contextlib.suppress(FileNotFoundError):  # A late writer is still joining them.
            self._tidy()

    def _tidy(self) -> None:
        files = self._cover()
        self._delete(set(self._files()) - set(files))
        singles: list[_File] = []
        contents: list[bytes] = []
        unjoined = [file for file in files if file.first == file.last]
        read = self._folder.each(self._folder.read, map(self._path, unjoined))
        # The first seal must keep its name: that is the one a late writer would try to take.
        for file, content in zip(unjoined, read, strict=True):
            if singles and singles[-1].last + 1 != file.first:
                singles, contents = [], []
            if content == frame(file.first, [_SEAL]):
                break
            singles.append(file)
            contents.append(content)
        else:
            return
        if len(singles) > 1 and all(content.endswith(b"\n") for content in contents):
            self._join(singles[0].first, contents)

    def skip(self, but: int) -> None:
        """Have reading pass over all but the last so many joined files, and the commits since."""
        joined = [file for file in self._cover() if file.first < file.last]
        for file in joined[: max(len(joined) - but, 0)]:
            self._read = max(self._read, file.last)

    def read_new(self) -> Iterator[bytes]:
        """Yield, in order, the intact records that this object has not yielded before."""
        return (line.body for _, line in self.read_lines())

    def read_lines(self) -> Iterator[tuple[str, Line]]:
        """Do as `read_new` does, but yield each record's line and the name of its file."""
        missing = None
        while True:
            for file in self._cover():
                if file.last <= self._read:
                    continue
                # A file that is skipped or gone may just have been joined, so look once more.
                patient = missing != self._read
                if file.first > self._read + 1:
                    if patient:
                        break
                    self.damaged.add(self._path(_File(self._read + 1, file.first - 1)))
                try:
                    content = self._folder.read(self._path(file))
                except FileNotFoundError:
                    if patient:
                        break
                    content = b""
                yield from zip(itertools.repeat(self._path(file)), self._records(file, content))
            else:
                return
            missing = self._read

    def _records(self, file: _File, content: bytes) -> list[Line]:
        lines = list(unframe(content, self._path(file)))
        intact = [line for line in lines if line and file.first <= line.commit <= file.last]
        found = Counter(line.commit for line in intact)
        whole = len(intact) == len(lines) and len(found) == file.last - file.first + 1
        if not whole or any(found[line.commit] != line.lines_in_commit for line in intact):
            self.damaged.add(self._path(file))
        new = [line for line in intact if line.commit > self._read]
        records = [line for line in new if line.body != b'"%b"' % _SEAL.encode()]
        self.sealed |= len(records) < len(new)
        self._read = file.last
        return records

    def _join(self, first: int, contents: Sequence[bytes]) -> None:
        numbers = range(first, first + len(contents))
        if len(numbers) > 1:
            self._folder.replace(self._path(_File(first, numbers[-1])), b"".join(contents))
            self._delete(_File(number, number) for number in numbers)

    def _delete(self, files: Iterable[_File]) -> None:
        list(self._folder.each(self._folder.delete, map(self._path, files)))

    def _files(self) -> list[_File]:
        matches = map(_NAME.fullmatch, self._folder.names(self._name))
        return [_File(int(match[1]), int(match[2])) for match in matches if match]

    def _cover(self) -> list[_File]:
        cover: list[_File] = []
        for file in sorted(self._files(), key=lambda file: (file.first, -file.last)):
            if not cover or file.last > cover[-1].last:
                cover.append(file)
        return cover

    def _end(self) -> int:
        return max((file.last for file in self._files()), default=0)

    def _path(self, file: _File) -> str:
        return f"{self._name}/{file.first:09}-{file.last:09}"
