"""Holds what a job's plug-ins use against what the store knows, and adds to that."""

from collections.abc import Mapping, Sequence

from sim_core.errors import RunFailed
from sim_core.plugins.input_values import ABSENT, in_words
from sim_core.plugins.input_watch import NEW, InputWatch
from sim_core.store.disk import Folder
from sim_core.store.inputs import UNKNOWN, WRITTEN, add_inputs, contradicts, read_inputs


class InputLedger:
    """For runs under the plug-in hashes `codes`.

    A job that `is_remote` gives names alone, since the owner's machine has the values that count.
    """

    def __init__(
        self,
        folder: Folder,
        attempt: str,
        codes: Sequence[str],
        watch: InputWatch,
        *,
        is_remote: bool,
    ) -> None:
        self._folder, self._attempt, self._codes = folder, attempt, codes
        self._watch = watch
        self._is_remote = is_remote
        known = read_inputs(folder) if codes else {}
        self._known = [known.get(code, {}) for code in codes]
        self._added: dict[str, str] = {}
        self._is_saved = True
        self._changed: str | None = None

    def add(self, news: Mapping[str, str]) -> None:
        """Take in inputs with their values."""
        for name, value in news.items():
            recorded = [known.get(name, set()) for known in self._known]
            before = set().union(*recorded, [self._added.get(name, UNKNOWN)])
            if value.startswith(NEW):
                # A library or a program that raises no event has made it, unless it was an input.
                was_input = before - {UNKNOWN, ABSENT}
                value = value.removeprefix(NEW) if was_input else WRITTEN
            if value != WRITTEN and self._is_remote:
                value = UNKNOWN
            elif value != WRITTEN and contradicts(value, before):
                self._changed = self._changed or name
                continue
            if WRITTEN not in before - {value} and not all(value in of for of in recorded):
                self._added[name], self._is_saved = value, False

    def check(self) -> None:
        """Raise `RunFailed` if an input is not what it was for earlier runs."""
        self.add(self._watch.take_news())
        if self._changed:
            raise RunFailed(
                f"A plug-in uses {in_words(self._changed)}, which changed while the sweep was "
                "running. So that two programs are not mixed, run the command again."
            )

    def save(self) -> None:
        """Store what is new. Call this before committing runs. Raises `StoreUnwritable`."""
        if self._codes:
            self.add(self._watch.take_news())
        if not self._is_saved:
            add_inputs(self._folder, self._attempt, self._codes, self._added)
            self._is_saved = True
