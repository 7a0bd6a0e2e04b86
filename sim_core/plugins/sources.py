"""Reads plug-in files once, and imports them from that copy wherever a job runs.

A file that is edited while a sweep runs therefore changes none of its runs.
"""

import ast
import contextlib
import glob
import importlib
import importlib.util
import linecache
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType

from sim_core.env.wrapping import alias_of
from sim_core.errors import InputError, suggest
from sim_core.experiment.document import KeyPath
from sim_core.experiment.mistakes import ConfigError
from sim_core.experiment.spec import Plugins, Source, fingerprint
from sim_core.plugins.files import add_file, working_folder
from sim_core.plugins.input_watch import InputWatch, watching
from sim_core.store.frames import checksum

MAX_FILES = 2000

_NEVER_SHADOWED = {*sys.stdlib_module_names, "simsweep", "sim_core"}


class PluginReader:
    """Reads Python files, and those beside them that they import, into `plugins`.

    `unsaved` has the text of files that exist only in memory, and whose imports are looked for in
    `roots`. Methods raise `ConfigError` or `InputError`.
    """

    def __init__(
        self, folder: Path, unsaved: Mapping[str, str] | None = None, roots: Sequence[Path] = ()
    ) -> None:
        self._folder, self._unsaved, self._roots = folder.absolute(), unsaved or {}, roots
        self._plugins = Plugins([], {}, str(self._folder))

    @property
    def plugins(self) -> Plugins:
        """All that has been read."""
        if self._plugins.files and not self._plugins.entries:
            message = "plugins lists data files, but no .py file to use them."
            raise ConfigError(("plugins", 0), message)
        return self._plugins if self._plugins.entries or self._plugins.called else Plugins()

    def add_listed(self, given: str, index: int) -> None:
        """Read a file that `plugins` lists. One that does not end in `.py` is data."""
        with self._reading(given, ("plugins", index)):
            if Path(given).suffix.lower() == ".py":
                self._plugins.entries.append(self._module_in(given, index))
            else:
                add_file(self._plugins, given)

    def add_called(self, place: str, at: KeyPath, *, is_model: bool) -> None:
        """Read the file or package of a reference, unless it is installed."""
        plugins, name = self._plugins, place
        if place.endswith(".py"):
            with self._reading(place, at):
                # Numbered from MAX_FILES, apart from the files that `plugins` lists.
                name = self._module_in(place, len(plugins.called) + MAX_FILES)
        else:
            _gather(_with_parents(place), [self._folder, *self._roots], plugins.sources)
        plugins.called[place] = name
        if is_model and name in plugins.sources and name not in plugins.entries:
            plugins.entries.append(name)

    def _module_in(self, given: str, number: int) -> str:
        path, sources = (self._folder / Path(given).expanduser()).absolute(), self._plugins.sources
        is_saved = given not in self._unsaved
        source = _read(path) if is_saved else Source(str(path), self._unsaved[given])
        for name in (name for name in self._plugins.entries if sources[name] == source):
            return name
        # Under its own name where that is free, so that plug-ins can import each other.
        name = path.stem
        taken = name in _NEVER_SHADOWED or sources.get(name, source) != source
        if taken or not name.isidentifier() or _is_installed(name):
            name = f"simsweep_plugin_{number}"
        sources[name] = source
        _gather(_imports(name, source), [path.parent] if is_saved else self._roots, sources)
        return name

    @contextlib.contextmanager
    def _reading(self, given: str, at: KeyPath) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            reason, path = getattr(error, "strerror", error), Path(given)
            nearby = [f.name for f in self._folder.glob(f"*{glob.escape(path.suffix) or '.py'}")]
            hint = f" {suggest(path.name, nearby)}" if nearby and isinstance(error, OSError) else ""
            raise ConfigError(at, f"cannot read {given!r}: {reason}.{hint}") from None


def code_hash(plugins: Plugins, entry: str) -> str:
    """Return a hash of a plug-in's source, the user's files that it imports, and the data files."""
    waiting = _with_parents(entry)
    seen = {*waiting}
    while waiting:
        name = waiting.pop()
        found = {*_imports(name, plugins.sources[name])} & plugins.sources.keys() - seen
        seen |= found
        waiting += found
    data = [[name, checksum(content)] for name, content in sorted(plugins.files.items())]
    return fingerprint([*sorted(plugins.sources[name].text for name in seen), *data])


@contextlib.contextmanager
def imported(
    plugins: Plugins, packages: Iterable[str] = ()
) -> Iterator[tuple[dict[str, ModuleType], InputWatch]]:
    """Give the plug-ins as modules, by entry, and a watch on them and the installed `packages`.

    Afterwards no trace of them can shadow our own.
    """
    names = {name for pair in plugins.sources.items() for name in _imports(*pair)}
    installed = {m.partition(".")[0] for m in plugins.called.values() if m not in plugins.sources}
    aliases = {alias_of(f): name for f, name in plugins.called.items() if name in plugins.entries}
    ours = [*plugins.sources, *aliases]
    with (
        working_folder(plugins) as folder,
        watching(plugins, {*packages, *installed}, names) as watch,
    ):
        finder = _Finder(plugins, folder)
        displaced = {name: sys.modules.pop(name) for name in ours if name in sys.modules}
        sys.meta_path.insert(0, finder)
        try:
            modules = {name: _import(name, plugins.sources[name]) for name in plugins.entries}
            sys.modules.update({alias: modules[name] for alias, name in aliases.items()})
            yield modules, watch
        finally:
            sys.meta_path.remove(finder)
            for name in ours:
                sys.modules.pop(name, None)
            sys.modules.update(displaced)


def _import(name: str, source: Source) -> ModuleType:
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [
            frame
            for frame in report.stack
            if frame.filename != __file__ and "importlib" not in frame.filename
        ]
        details = "".join(report.format()).rstrip()
        raise InputError(f"The plug-in {source.path} failed to load:\n{details}") from None


def _is_installed(name: str) -> bool:
    # A user's own tasks.py or flows.py takes precedence over our packages of those names.
    return name not in ("tasks", "flows") and importlib.util.find_spec(name) is not None


def _read(path: Path, *, is_package: bool = False) -> Source:
    try:
        return Source(str(path), decode_source(path.read_bytes()), is_package)
    except (SyntaxError, UnicodeError):
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _gather(names: Iterable[str], folders: Sequence[Path], sources: dict[str, Source]) -> None:
    """Add those of these modules that are in `folders`, and what they import from there."""
    waiting = [names]
    while waiting:
        for wanted in waiting.pop():
            parent = wanted.rpartition(".")[0]
            if wanted in sources or wanted in _NEVER_SHADOWED or (parent and parent not in sources):
                continue
            if found := next(filter(None, (_find(wanted, folder) for folder in folders)), None):
                sources[wanted] = found
                waiting.append(_imports(wanted, found))
        if len(sources) > MAX_FILES:
            raise InputError(f"The plug-ins import more than the limit of {MAX_FILES} files.")


def _find(name: str, folder: Path) -> Source | None:
    base = folder.joinpath(*name.split("."))
    if (base / "__init__.py").is_file():
        return _read(base / "__init__.py", is_package=True)
    if base.with_suffix(".py").is_file():
        return _read(base.with_suffix(".py"))
    if base.is_dir() and ("." in name or not _is_installed(name)):
        return Source(str(base / "__init__.py"), "", is_package=True)
    return None


def _imports(name: str, source: Source) -> Iterator[str]:
    """Yield every module that an import statement may name, each after its parents."""
    try:
        nodes = ast.walk(ast.parse(source.text))
    except (SyntaxError, ValueError, RecursionError):
        return  # Importing the file reports it.
    package = name.split(".") if source.is_package else name.split(".")[:-1]
    for node in nodes:
        if isinstance(node, ast.Import):
            stem = []
        elif isinstance(node, ast.ImportFrom):
            stem = package[: len(package) - node.level + 1] if node.level else []
            stem += node.module.split(".") if node.module else []
        else:
            continue
        for alias in node.names:
            yield from _with_parents(".".join([*stem, alias.name]))


def _with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


class _Finder(MetaPathFinder, Loader):
    def __init__(self, plugins: Plugins, folder: Path) -> None:
        self._sources = plugins.sources
        self._was, self._is = Path(plugins.folder), folder

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        source = self._sources[name]
        # So that a plug-in finds its data beside `__file__` in a stand-in folder too.
        if (file := Path(source.path)).is_relative_to(self._was):
            file = self._is / file.relative_to(self._was)
        spec = ModuleSpec(name, self, origin=str(file))
        spec.has_location = True
        if source.is_package:
            spec.submodule_search_locations = [str(file.parent)]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        source = self._sources[module.__name__]
        lines = source.text.splitlines(keepends=True)
        linecache.cache[source.path] = (len(source.text), None, lines, source.path)
        exec(compile(source.text, source.path, "exec", dont_inherit=True), vars(module))
