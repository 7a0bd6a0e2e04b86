"""Gives conditions another plug-in hash when what their plug-ins use has changed.

The hash of the source stands for the inputs with which the folder first met it. Any other set of
values adds a suffix, so that changed inputs take the same course as changed source.
"""

import functools
from collections.abc import Iterable

from msgspec.structs import replace

from sim_core.experiment.spec import Plan, fingerprint
from sim_core.plugins.input_values import in_words, value_of
from sim_core.store.disk import Folder
from sim_core.store.inputs import UNKNOWN, WRITTEN, Known, add_inputs, contradicts, read_inputs


class PresentInputs:
    """`plan` is the given one, with the hashes that its plug-ins have in this folder."""

    def __init__(self, folder: Folder, plan: Plan) -> None:
        self._folder = folder
        self._value_of = functools.cache(lambda name: value_of(name, plan.plugins.folder))
        self._tried = plan.plugin_inputs
        self.damaged: list[str] = []
        # Runs without a plug-in have inputs only if they play an outside env.
        sources = {condition.code for condition in plan.conditions}
        sources -= set() if any(name.startswith("module ") for name in self._tried) else {""}
        self._known = read_inputs(folder, self.damaged.append) if sources else {}
        self._codes = {source: self._code_for(source) for source in sorted(sources)}
        conditions = [
            replace(c, code=self._codes[c.code]) if c.code in sources else c
            for c in plan.conditions
        ]
        self.plan = replace(plan, conditions=conditions, plugin_inputs={})

    def changed_since(self, codes: Iterable[str]) -> list[str]:
        """Return in words the inputs that are not as they were under these hashes."""
        return sorted({in_words(name) for code in codes for name in self._changed(code)})

    def record(self, kept: Iterable[tuple[str, str]]) -> None:
        """Store the present values of all that the runs use, `kept` ones included."""
        for source, code in self._codes.items():
            known = self._known.get(code, {})
            earlier = self._versions_of(source) if not known else []
            values = self._present([code, *earlier, *(old for old, new in kept if new == code)])
            values |= {
                name: value or values.get(name) or self._value_of(name)
                for name, value in self._tried.items()
            }
            if news := {k: value for k, value in values.items() if value not in known.get(k, ())}:
                add_inputs(self._folder, fingerprint([code, news]), [code], news)

    def _code_for(self, source: str) -> str:
        versions = self._versions_of(source) or [source]
        for code in (code for code in versions if not self._changed(code)):
            return code
        return f"{source}-{fingerprint([versions, self._present(versions)])[:8]}"

    def _versions_of(self, source: str) -> list[str]:
        return sorted(code for code in self._known if code.partition("-")[0] == source)

    def _changed(self, code: str) -> list[str]:
        known: Known = self._known.get(code, {})
        return [
            name
            for name, recorded in known.items()
            if contradicts(UNKNOWN, recorded) and contradicts(self._value_of(name), recorded)
        ]

    def _present(self, codes: list[str]) -> dict[str, str]:
        """Return the values that the inputs of these hashes have now."""
        inputs = [pair for code in codes for pair in self._known.get(code, {}).items()]
        written = {name for name, recorded in inputs if WRITTEN in recorded}
        return {name: WRITTEN if name in written else self._value_of(name) for name, _ in inputs}
