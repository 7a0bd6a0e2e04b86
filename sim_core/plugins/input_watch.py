"""Watches which files plug-ins open and import, and which packages they use, by audit events."""

import contextlib
import functools
import os
import re
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from sim_core.experiment.spec import Plugins, fingerprint
from sim_core.plugins.files import natively_read_files
from sim_core.plugins.input_values import name_of, value_of
from sim_core.store.inputs import UNKNOWN, WRITTEN

NEW = "new"
"""What a value starts with if its file was made or changed since the watch began."""
MAX_WRITTEN = 1000

_OURS = {"simsweep", "sim_core", "__main__", *sys.stdlib_module_names}
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_OF_THE_SYSTEM = (
    *("/dev/", "/etc/", "/proc/", "/sys/", "/usr/lib/", "/usr/share/"),
    sysconfig.get_path("stdlib") + os.sep,
    *(str(Path(__file__).parents[2] / name) + os.sep for name in ("simsweep", "sim_core")),
)
_EVENTS = {"open", "exec", "sqlite3.connect", "os.listdir", "os.scandir", "os.rename", "os.mkdir"}
_VARIABLE = re.compile(r"""\b(?:environ\[|environ\.get\(|getenv\()\s*["'](\w+)["'](?!\]\s*=[^=])""")
_SECRET = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH", re.I)

_watches: list["InputWatch"] = []
# What a module read stays in it while the process lives, which may be for several jobs.
_read_earlier: dict[str, Iterable[tuple[str, str]]] = {}


@contextlib.contextmanager
def watching(
    plugins: Plugins, packages: Iterable[str], imports: Iterable[str]
) -> Iterator["InputWatch"]:
    """Watch `plugins`, which name `imports`, and the installed plug-ins in `packages`.

    Enter this in their working folder.
    """
    watch = InputWatch(plugins, packages, imports)
    if not (plugins.sources or packages):
        yield watch
        return
    _listen()
    _watches.append(watch)
    try:
        yield watch
    finally:
        _watches.remove(watch)


class InputWatch:
    """What plug-ins have used since it was made."""

    def __init__(self, plugins: Plugins, packages: Iterable[str], imports: Iterable[str]) -> None:
        self._plugins = plugins
        self._folder = str(Path.cwd()) if plugins.sources or packages else ""
        self._began = time.time_ns()
        self._packages = {*packages}
        self._code = {source.path for source in plugins.sources.values()}
        self._travelling = self._code | {str(Path(name).absolute()) for name in plugins.files}
        self._travelling |= {self._folder + p.removeprefix(plugins.folder) for p in self._code}
        self._used: set[str] = set()
        self._scanned_at = 0
        self._read: dict[tuple[str, str], tuple[int, int] | None] = {}  # With size and time.
        self._updatable: set[tuple[str, str]] = set()
        self._written: set[tuple[str, str]] = set()
        self._news: dict[str, str] = {}
        self._note_packages(imports)
        key = fingerprint([plugins.folder, *(source.text for source in plugins.sources.values())])
        named = {("file", str(Path(name).absolute())) for name in natively_read_files(plugins)}
        for kind, path in {*_read_earlier.get(key, ()), *named}:
            self._note_read(kind, path)
        _read_earlier[key] = self._read

    def take_news(self) -> dict[str, str]:
        """Return the inputs that are new or changed since the last call, with their values."""
        news = self._take(self._updatable)
        return {
            name: value if value == WRITTEN else value + value_of(name, self._folder)
            for name, value in news.items()
        }

    def take_names(self) -> dict[str, str]:
        """Do as `take_news` does, in a watch so short that any change is the plug-in's own.

        Each value is `UNKNOWN` or `WRITTEN`. Only this gives environment variables, as a job's
        environment is not quite the command's.
        """
        names = {name: value and WRITTEN for name, value in self._take(self._read).items()}
        return names | {f"variable {name}": UNKNOWN for name in _variables_read(self._plugins)}

    def hear(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        """Take in an audit event that `frame` has raised."""
        subject = arguments[event == "os.rename"]
        if isinstance(subject, CodeType):
            if self._is_behind(frame, through_imports=True):
                self._note_code(subject.co_filename)
            return
        if not isinstance(subject, str | bytes | os.PathLike) or not self._is_behind(frame):
            return
        path = os.path.abspath(os.fsdecode(subject))  # noqa: PTH100  (which also resolves `..`)
        flags = arguments[2] if event == "open" else 0
        if not self._counts(path) or subject == ":memory:":
            return
        if event in ("os.rename", "os.mkdir") or flags & _WRITING:
            self._note_written("folder" if event == "os.mkdir" else "file", path)
            self._note_written("folder", str(Path(path).parent))
        elif event in ("os.listdir", "os.scandir"):
            if not Path(self._folder).is_relative_to(path):  # Results and notes come and go there.
                self._note_read("folder", path)
        else:
            self._note_read("file", path)
            if event == "sqlite3.connect" or flags & os.O_RDWR:
                self._updatable.add(("file", path))

    def _is_behind(self, frame: FrameType | None, *, through_imports: bool = False) -> bool:
        """Return whether a plug-in has made this call. What a library does to load is its own."""
        while frame:
            file = frame.f_code.co_filename
            if file in self._code or _package_of(frame.f_globals.get("__name__")) in self._packages:
                return True
            if file.startswith("<frozen importlib") and not through_imports:
                return False
            frame = frame.f_back
        return False

    def _counts(self, path: str) -> bool:
        parts = Path(path).parts
        if path in self._travelling or {"site-packages", "dist-packages", "__pycache__"} & {*parts}:
            return False
        if parts[-1].startswith(".env") or path.startswith(_OF_THE_SYSTEM):
            return False
        is_a_setting = path.startswith(f"{os.environ.get('HOME')}{os.sep}.")
        return not is_a_setting or Path(path).is_relative_to(self._folder)

    def _note_code(self, file: str) -> None:
        path = os.path.abspath(file)  # noqa: PTH100
        if file not in self._code and self._counts(path) and os.path.isfile(path):  # noqa: PTH113
            self._code.add(file)
            self._note_read("file", path)

    def _note_read(self, kind: str, path: str) -> None:
        key = (kind, path)
        if key in self._written or self._read.get(key, ()) == (mark := _mark_of(path)):
            return
        self._read[key] = mark
        is_new = mark is not None and mark[1] >= self._began
        self._news[name_of(kind, path, self._folder)] = NEW if is_new else UNKNOWN

    def _note_written(self, kind: str, path: str) -> None:
        key = (kind, path)
        if key not in self._written:
            self._written.add(key)
            was_read = self._read.pop(key, False) is not False
            if was_read or len(self._written) <= MAX_WRITTEN:
                self._news[name_of(kind, path, self._folder)] = WRITTEN

    def _note_packages(self, modules: Iterable[object]) -> None:
        own = {*map(_package_of, self._plugins.sources)} | self._packages | {""}
        for package in {*map(_package_of, modules)} - _OURS - own - self._used:
            self._used.add(package)
            self._news[f"package {package}"] = UNKNOWN

    def _take(self, theirs_to_change: Iterable[tuple[str, str]]) -> dict[str, str]:
        if (self._code or self._packages) and self._scanned_at != len(sys.modules):
            self._scanned_at = len(sys.modules)
            self._scan_modules()
        for key in list(theirs_to_change):
            if key in self._read and self._read[key] != _mark_of(key[1]):
                self._note_written(*key)
        news, self._news = self._news, {}
        return news

    def _scan_modules(self) -> None:
        """Note what the user's modules import, which raises no event if it is loaded already."""
        # In a forked process, a look at every module copies much of the memory.
        sources = self._plugins.sources
        is_all_known = not self._packages and self._code == {one.path for one in sources.values()}
        for name in list(sources if is_all_known else sys.modules):
            module = sys.modules.get(name)
            contents = vars(module) if type(module) is ModuleType else {}
            if not isinstance(file := contents.get("__file__"), str):
                continue
            if self._packages and _package_of(name) in self._packages:
                self._note_code(file)
            elif file not in self._code:
                continue
            self._note_packages(
                vars(value).get("__name__") if type(value) is ModuleType else value.__module__
                for value in list(contents.values())
                if type(value) is ModuleType or issubclass(type(value), type | FunctionType)
            )


def _variables_read(plugins: Plugins) -> set[str]:
    """Return the environment variables that the source names, but for secrets."""
    names = (name for source in plugins.sources.values() for name in _VARIABLE.findall(source.text))
    return {name for name in names if not _SECRET.search(name)}


def _package_of(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def _mark_of(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116  (this runs at every open)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_ctime_ns


@functools.cache
def _listen() -> None:
    """Add the hook once, as none can be taken away."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and _watches:
            _watches[-1].hear(event, arguments, sys._getframe().f_back)

    sys.addaudithook(hook)
