"""The tables that an experiment names, each read once and known by a hash of its cells."""

from pathlib import Path
from typing import Any

from sim_core.errors import InputError, suggest
from sim_core.experiment.document import KeyPath
from sim_core.experiment.events import DataFile
from sim_core.experiment.mistakes import ConfigError, dotted, validate
from sim_core.experiment.networks import Links, read_network
from sim_core.experiment.spec import Table, fingerprint
from sim_core.experiment.tables import MAX_BYTES, read_table
from sim_core.policies.learner import Learner
from sim_core.resolve import trained

_SUFFIXES = ("csv", "xlsx", "json", "jsonl", "txt", "gml", "graphml")


class DataFiles:
    """Reads tables relative to `folder`. `tables` holds them by key, and `keys` has each file's.

    A file is `given` as its name, or as `{file, encoding}`. `numberings` has, by key, how a
    network's nodes were taken to be numbered. Methods raise `ConfigError` or `InputError`.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._read: dict[DataFile, str] = {}
        self._networks: dict[DataFile, tuple[str, Links]] = {}
        self._trained: dict[str, tuple[str, trained.Trained]] = {}
        self.keys: dict[str, str] = {}
        self.tables: dict[str, Table] = {}
        self.numberings: dict[str, str] = {}
        self.notices: list[str] = []

    def key_of(self, given: Any, at: KeyPath) -> str:
        """Return the key of the table in the file that `at` names."""
        if (file := _named(given, at)) not in self._read:
            table, notices = read_table(*self._opened(file, at), file.encoding)
            self._read[file] = self._keep(file, table, notices, at)
        return self._read[file]

    def table_of(self, given: Any, at: KeyPath) -> Table:
        """Return the table in the file that `at` names."""
        return self.tables[self.key_of(given, at)]

    def network(self, given: Any, at: KeyPath) -> tuple[str, str, Links]:
        """Return the path, the key and the links of the network file that `at` names."""
        if (file := _named(given, at)) not in self._networks:
            links, notices = read_network(*self._opened(file, at), file.encoding)
            self._networks[file] = self._keep(file, links.table, notices, at), links
        return str(self._path(file)), *self._networks[file]

    def trained(
        self, given: Any, group: str, policy: type[Learner], replicates: int, at: KeyPath
    ) -> tuple[str, trained.Trained]:
        """Return the key of the trained states that a `start_from` names, and their training."""
        source = validate(
            trained.TrainedSource, {"out": given} if isinstance(given, str) else given, at
        )
        name = f"{source.model_dump_json()} {source.group or group} {policy.name}"
        if name not in self._trained:
            try:
                found = trained.read_trained(source, group, policy, self._folder)
            except InputError as error:
                raise ConfigError(at, f"{dotted(at)}: {error}") from None
            if replicates > len(found.states.rows) > 1:
                raise ConfigError(at, f"{dotted(at)}: {trained.too_few(found.states)}")
            self._trained[name] = (key := trained.key_of(found.states)), found
            self.tables |= {key: found.states, **found.tables}
        return self._trained[name]

    def notice(self, text: str) -> None:
        """Tell the user something, once however many conditions it holds for."""
        if text not in self.notices:
            self.notices.append(text)

    def _path(self, file: DataFile) -> Path:
        return self._folder / Path(file.file).expanduser()

    def _opened(self, file: DataFile, at: KeyPath) -> tuple[bytes, str]:
        path = self._path(file)
        try:
            with path.open("rb") as opened:
                return opened.read(MAX_BYTES + 1), str(path)
        except (OSError, ValueError) as error:
            nearby = [f.name for end in _SUFFIXES for f in self._folder.glob(f"*.{end}")]
            hint = f" {suggest(path.name, nearby)}" if nearby else ""
            reason = getattr(error, "strerror", error)
            raise ConfigError(
                at, f"{dotted(at)}: cannot read {file.file!r}: {reason}.{hint}"
            ) from None

    def _keep(self, file: DataFile, table: Table, notices: list[str], at: KeyPath) -> str:
        key = fingerprint([table.columns, table.rows])
        if self.keys.setdefault(file.file, key) != key:
            raise ConfigError(
                at,
                f"{dotted(at)}: {file.file} is read in another way elsewhere in the experiment. "
                "Give it one use, and the same encoding everywhere.",
            )
        self.tables[key] = table
        for text in notices:
            self.notice(text)
        return key


def _named(given: Any, at: KeyPath) -> DataFile:
    return validate(DataFile, {"file": given} if isinstance(given, str) else given, at)
