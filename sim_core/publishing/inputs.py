"""A plan as a bundle holds it: the author's files to read and run, and `plan.json` to replay."""

import csv
import io
import json
import re
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
from msgspec.structs import replace
from ruamel.yaml import YAML

from sim_core.errors import InputError, brief
from sim_core.experiment.mistakes import ConfigError
from sim_core.experiment.schema import MAX_RUNS, Model
from sim_core.experiment.secrets import refuse_secret_settings
from sim_core.experiment.spec import Origin, Plan, Plugins, Source, Table
from sim_core.publishing.archive import Archive, is_inside
from sim_core.publishing.privacy import Privacy, with_texts

PLAN = "plan.json"
STUDY = "experiment"
EXPERIMENT = f"{STUDY}/experiment.yaml"
MAX_PLAN_BYTES = 1_000_000_000
MAX_SOURCE_BYTES = 100_000_000

_OUTSIDE = "outside"
_LEFT_OUT = re.compile(r"\s*((plugins|traces)\b|[^=]*\.(personas|edges|table)\.encoding\s*=)")


class Inputs:
    """`plan` is the given one with nothing private in it. Raises `InputError` if it cannot be."""

    def __init__(self, plan: Plan, privacy: Privacy) -> None:
        self._privacy = privacy
        self._moved = _new_names(plan)
        self._files: dict[str, bytes] = {}
        self.notices: list[str] = []
        specs = [msgspec.to_builtins(condition.spec) for condition in plan.conditions]
        privacy.require_clean(specs, "a parameter of the experiment", written=True)
        judges = [(judge.model, judge.settings) for _, judge in plan.judges]
        privacy.require_clean([judges, plan.hypotheses], "a judge or a hypothesis", written=True)
        for name, settings in (pair for spec in specs for pair in spec["models"].items()):
            try:  # A store of the first release may hold such secrets.
                refuse_secret_settings(name, Model(**settings))
            except ConfigError as mistake:
                again = "Then run the experiment again, which pays for no reply twice."
                raise InputError(f"No bundle was written: {mistake.message} {again}") from None
        queries = [outcome.of for outcome in plan.outcomes]
        privacy.require_clean(queries, "an outcome of the experiment", written=True)
        data = {key: self._table(table) for key, table in plan.data.items()}
        for name, key in plan.files.items():
            privacy.require_clean([data[key].columns, data[key].rows], name, written=True)
            self._files[f"{STUDY}/{self._moved.get(name, name)}"] = _as_csv(data[key])
        plugins = self._plugins(plan.plugins)
        self._files[EXPERIMENT] = self._experiment(plan.origin, plugins)
        sets, sweeps = (
            [self.cleaned(text) for text in of if not _LEFT_OUT.match(text)]
            for of in (plan.origin.sets, plan.origin.sweeps)
        )
        self.plan = replace(
            plan,
            name=self.cleaned(plan.name),
            conditions=[
                replace(c, label=self.cleaned(c.label), values=with_texts(c.values, self.cleaned))
                for c in plan.conditions
            ],
            plugins=plugins,
            data=data,
            otlp=None,
            design=with_texts(plan.design, self.cleaned),
            descriptions=with_texts(plan.descriptions, self.cleaned),
            files={self._moved.get(name, name): key for name, key in plan.files.items()},
            origin=Origin(sets=sets, sweeps=sweeps),
        )

    def cleaned(self, text: str) -> str:
        """Return text that no result depends on, naming data files as the bundle does."""
        for old, new in self._moved.items():
            if old in text:
                text = new.join(re.split(rf"(?<![\w./~-]){re.escape(old)}(?![\w.-])", text))
        return self._privacy.cleaned(text)

    def write(self, folder: Path) -> None:
        """Write the files. A plug-in's code is in its own file only, so what is read is run."""
        plugins = self.plan.plugins
        sources = {name: replace(source, text="") for name, source in plugins.sources.items()}
        emptied = replace(plugins, sources=sources, files=dict.fromkeys(plugins.files, b""))
        plan = replace(self.plan, plugins=emptied)
        for name, content in {**self._files, PLAN: msgspec.json.encode(plan)}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    def _table(self, table: Table) -> Table:
        # A table of conditions may name other files.
        return Table(table.columns, [[self._moved.get(c, c) for c in row] for row in table.rows])

    def _plugins(self, plugins: Plugins) -> Plugins:
        sources = {}
        for name, source in plugins.sources.items():
            path = source.path.removeprefix(f"{plugins.folder}/")
            if not is_inside(path):
                path = f"{_OUTSIDE}/{name.replace('.', '/')}{'/__init__' * source.is_package}.py"
            text = self._privacy.cleaned_code(source.text)
            if text != source.text:
                self.notices.append(
                    f"Keys or paths of this machine were taken out of the bundle's copy of {path}. "
                    "Replay the bundle to see that it still works."
                )
            sources[name] = Source(path, text, source.is_package)
            self._files[f"{STUDY}/{path}"] = text.encode()
        for name, content in plugins.files.items():
            if not is_inside(name) or f"{STUDY}/{name}" == EXPERIMENT:
                raise InputError(f"No bundle was written: a data file cannot be named {name!r}.")
            self._privacy.require_clean(content.decode(errors="replace"), name, written=True)
            self._files[f"{STUDY}/{name}"] = content
        self._privacy.require_clean([*plugins.called], "a reference to code", written=True)
        return replace(plugins, sources=sources, folder="")

    def _experiment(self, origin: Origin, plugins: Plugins) -> bytes:
        """Return the file, written anew from its values."""

        def tidied(text: str) -> str:
            return self._moved.get(text) or self._privacy.cleaned_code(text)

        data = with_texts(json.loads(origin.values, object_hook=_without_encoding), tidied)
        data.pop("traces", None)
        data.pop("plugins", None)
        listed = (name for name in plugins.entries if name not in plugins.called.values())
        if paths := [*(plugins.sources[name].path for name in listed), *plugins.files]:
            data["plugins"] = paths
        return _as_yaml(data)


def read_plan(archive: Archive) -> Plan:
    """Return a bundle's plan, with its plug-ins' code. Raises `InputError`."""
    try:
        plan = msgspec.json.decode(archive.read(PLAN, MAX_PLAN_BYTES), type=Plan)
        if not 0 < len(plan.conditions) * plan.replicates <= MAX_RUNS:
            raise ValueError(f"it must have from 1 to {MAX_RUNS:,} runs")
        if {len(plan.paths), *(len(c.values) for c in plan.conditions)} != {len(plan.columns)}:
            raise ValueError("its swept values do not fit its columns")
        for name in plan.tables:
            if not re.fullmatch(r"[\w-]+", name):
                raise ValueError(f"{brief(name)} cannot be a table's name")
        sources = {
            name: replace(s, text=archive.read(f"{STUDY}/{s.path}", MAX_SOURCE_BYTES).decode())
            for name, s in plan.plugins.sources.items()
        }
        files = {n: archive.read(f"{STUDY}/{n}", MAX_SOURCE_BYTES) for n in plan.plugins.files}
        entries = [name for name in plan.plugins.entries if sources[name]]
    except KeyError as error:
        raise InputError(f"{archive.path} has been altered: it lacks {error}.") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(f"{archive.path} has been altered: {PLAN}: {error}.") from None
    return replace(
        plan, plugins=Plugins(entries, sources, "", files, plan.plugins.called), otlp=None
    )


def _new_names(plan: Plan) -> dict[str, str]:
    """Return another name for each data file that is no CSV file in the experiment's folder."""
    moved = {}
    for number, name in enumerate(plan.files, 1):
        path = PurePosixPath(name)
        if not is_inside(str(path)) or path.suffix.lower() != ".csv":
            stem = re.sub(r"[^\w-]", "_", path.stem)
            moved[name] = f"data/{number}-{stem}.csv"
    return moved


def _without_encoding(mapping: dict[str, Any]) -> dict[str, Any]:
    """A bundle's copy of a data file is UTF-8, whatever the author's was."""
    names_a_file = isinstance(mapping.get("file"), str)
    return {key: value for key, value in mapping.items() if key != "encoding" or not names_a_file}


def _as_csv(table: Table) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(
        [table.columns, *table.rows]
    )
    return text.getvalue().encode()


def _as_yaml(data: Any) -> bytes:
    yaml, text = YAML(typ="safe", pure=True), io.BytesIO()
    yaml.default_flow_style, yaml.width = False, 1 << 20
    yaml.representer.sort_base_mapping_type_on_output = False  # The groups' order numbers agents.
    yaml.dump(data, text)
    return text.getvalue()
