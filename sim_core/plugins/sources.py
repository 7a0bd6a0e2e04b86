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
from collections.abc import Iterable, Iterator, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType

from sim_core.errors import InputError, suggest
from sim_core.experiment.mistakes import ConfigError
from sim_core.experiment.spec import Plugins, Source, fingerprint
from sim_core.plugins.files import add_file, working_folder
from sim_core.plugins.input_watch import InputWatch, watching
from sim_core.store.frames import checksum

MAX_FILES = 2000

_NEVER_SHADOWED = {*sys.stdlib_module_names, "simsweep", "sim_core"}


def read_plugins(names: Sequence[str], folder: Path) -> Plugins:
    """Read the files, and those beside them that they import. Raises `ConfigError` or `InputError`.

    A file that does not end in `.py` is data for the others.
    """
    plugins = Plugins([], {}, str(folder.absolute()) if names else "")
    for index, given in enumerate(names):
        path = (folder / Path(given).expanduser()).absolute()
        try:
            if path.suffix.lower() != ".py":
                add_file(plugins, given)
                continue
            source = _read(path)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            nearby = [file.name for file in folder.glob(f"*{glob.escape(path.suffix) or '.py'}")]
            hint = f" {suggest(path.name, nearby)}" if nearby and isinstance(error, OSError) else ""
            raise ConfigError(
                ("plugins", index), f"cannot read {given!r}: {reason}.{hint}"
            ) from None
        # Under its own name where that is free, so that plug-ins can import each other.
        name = path.stem
        taken = name in _NEVER_SHADOWED or plugins.sources.get(name, source) != source
        if taken or not name.isidentifier() or _is_installed(name):
            name = f"simsweep_plugin_{index}"
        plugins.entries.append(name)
        _gather(name, source, path.parent, plugins.sources)
    if plugins.files and not plugins.entries:
        raise ConfigError(("plugins", 0), "plugins lists data files, but no .py file to use them.")
    return plugins


def code_hash(plugins: Plugins, entry: str) -> str:
    """Return a hash of a plug-in's source, the user's files that it imports, and the data files."""
    seen, waiting = {entry}, [entry]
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
    with working_folder(plugins) as folder, watching(plugins, packages, names) as watch:
        finder = _Finder(plugins, folder)
        displaced = {name: sys.modules.pop(name) for name in plugins.sources if name in sys.modules}
        sys.meta_path.insert(0, finder)
        try:
            yield {name: _import(name, plugins.sources[name]) for name in plugins.entries}, watch
        finally:
            sys.meta_path.remove(finder)
            for name in plugins.sources:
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


def _gather(name: str, source: Source, folder: Path, sources: dict[str, Source]) -> None:
    sources[name] = source
    waiting = [name]
    while waiting:
        importer = waiting.pop()
        for wanted in _imports(importer, sources[importer]):
            parent = wanted.rpartition(".")[0]
            if wanted in sources or wanted in _NEVER_SHADOWED or (parent and parent not in sources):
                continue
            if found := _find(wanted, folder):
                sources[wanted] = found
                waiting.append(wanted)
        if len(sources) > MAX_FILES:
            raise InputError(f"{source.path} imports more than the limit of {MAX_FILES} files.")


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
            parts = stem + alias.name.split(".")
            yield from (".".join(parts[:end]) for end in range(1, len(parts) + 1))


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
