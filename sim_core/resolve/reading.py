"""Reads an experiment, with its plug-ins and data files, and makes its plan."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from sim_core.env.wrapping import REFERENCE, WrappedModel
from sim_core.errors import InputError, suggest
from sim_core.experiment.design import Design
from sim_core.experiment.document import MAX_BYTES, Node, read_document
from sim_core.experiment.mistakes import ConfigError
from sim_core.experiment.spec import Plan, Plugins
from sim_core.lanes.world import OutsideWorld
from sim_core.plugins.registry import Registry, registry_with
from sim_core.plugins.sources import PluginReader
from sim_core.resolve.data_files import DataFiles
from sim_core.resolve.origin import origin_of
from sim_core.resolve.planner import Planner, Resolved
from sim_core.store.inputs import UNKNOWN

FROM_PYTHON = ".from-python"
"""The suffix of a file that holds a `PythonExperiment`, as JSON."""

_MODULE_IN_ID = re.compile(r"(\w+)(\.\w+)*(:.+)?")
_NAMES_CODE = re.compile(r"(.+\.)?(mesa\.model|function\.call)|outcomes\..+\.function")


class PythonExperiment(msgspec.Struct, frozen=True):
    """An experiment that was given in Python, whose folder is the working one.

    `code` has, by file name, the source of what it defines. `roots` are where that imports from.
    """

    name: str
    values: dict[str, Any]
    code: dict[str, str]
    roots: list[str]


class Reading:
    """An experiment as it was when this was made, with `--set` and `--sweep`.

    Raises `InputError` for the first mistake, as its methods do.
    """

    def __init__(self, file: Path, sets: Sequence[str] = (), sweeps: Sequence[str] = ()) -> None:
        file, self._sets, self._sweeps = file.expanduser(), sets, sweeps
        if file.suffix == FROM_PYTHON:
            given = msgspec.json.decode(file.read_bytes(), type=PythonExperiment)
            self._content, self._root = b"", Node(given.values, 0)
            self._name = self._source = given.name
            folder, reader = Path(), PluginReader(Path(), given.code, [*map(Path, given.roots)])
        else:
            self._content, self._source = _read(file), str(file)
            self._root = read_document(self._content, self._source)
            self._name = file.stem.encode(errors="replace").decode()
            folder, reader = file.parent, PluginReader(file.parent)
        self._design: Design | None = Design(self._root, self._source, sets, sweeps)
        self.data = self._design.data
        self._plugins = _plugins_of(self._design, reader)
        # Plug-ins run in the file's folder, so a path that is relative to ours would not hold.
        self._files = DataFiles(folder.absolute() if self._plugins.folder else folder)

    @contextlib.contextmanager
    def resolving(
        self,
        changes: Mapping[str, Any] | None = None,
        more: Sequence[str] = (),
        *,
        unnarrowed: bool = False,
    ) -> Iterator[tuple[Resolved, Registry]]:
        """Give the plan and the registry, while the plug-ins are imported.

        `changes` take the place of the file's own top-level keys, and of what `--set` gave them.
        `more` are further values of `--set`. With `unnarrowed`, the file's sweep stays whole.
        """
        root, design, self._design = self._root, self._design, None
        fixed = {*(changes or {}), *["sweep"] * unnarrowed}
        sets = [text for text in self._sets if re.split("[.=]", text)[0] not in fixed]
        if changes:
            parts = {key: node for key, node in root.parts.items() if key not in changes}
            root = Node({**root.value, **changes}, root.line, parts)
        sets += more
        if fixed or more or design is None:
            design = Design(root, self._source, sets, self._sweeps, unnarrowed=unnarrowed)
        with registry_with(self._plugins) as registry:
            plan, notices = Planner(design, registry, self._files).plan(self._name, self._plugins)
            origin = origin_of(plan, self._content, root.value, sets, self._sweeps)
            inputs = registry.watch.take_names() | _installed_code(plan, registry)
            yield Resolved(replace(plan, origin=origin, plugin_inputs=inputs), notices), registry


def resolve(file: Path, sets: Sequence[str] = (), sweeps: Sequence[str] = ()) -> Resolved:
    """Read `file` with `--set` and `--sweep` applied. Raises `InputError` for the first mistake."""
    with Reading(file, sets, sweeps).resolving() as (resolved, _):
        return resolved


def _plugins_of(design: Design, reader: PluginReader) -> Plugins:
    """Read the files that `plugins` lists, and those in which models and outcomes are defined."""
    try:
        for index, given in enumerate(design.operation.plugins):
            reader.add_listed(given, index)
        for at, text in design.texts():
            keys = ".".join(key for key in at if isinstance(key, str))
            if _NAMES_CODE.fullmatch(keys) and (reference := REFERENCE.fullmatch(text)):
                reader.add_called(reference["place"], at, is_model=at[0] != "outcomes")
        return reader.plugins
    except ConfigError as mistake:
        raise design.locate(mistake) from None


def _installed_code(plan: Plan, registry: Registry) -> dict[str, str]:
    """Return as inputs the packages of models, and those that ids such as `envs:Maze-v0` name."""
    ids = {
        str(part.params.get(getattr(cls, "code_in", "id")))
        for condition in plan.conditions
        for part in condition.spec.modules
        if issubclass(cls := registry.modules[part.name], OutsideWorld | WrappedModel)
    }
    ids = {text for text in ids if ".py:" not in text}
    named = {found[1] for found in map(_MODULE_IN_ID.fullmatch, ids) if found}
    return {f"module {name}": UNKNOWN for name in sorted(named - plan.plugins.sources.keys())}


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(MAX_BYTES + 1)
    except OSError as error:
        nearby = [path.name for path in file.parent.glob("*.y*ml")] if error.errno == 2 else []
        hint = f" {suggest(file.name, nearby)}" if nearby else ""
        raise InputError(f"Cannot read {file}: {error.strerror}.{hint}") from None
