"""The data files that plug-ins open. Listed under `plugins`, they go wherever a job runs."""

import ast
import contextlib
import glob
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sim_core.errors import InputError, brief
from sim_core.experiment.spec import Plugins

MAX_BYTES = 64_000_000

_NATIVE_SUFFIXES = "parquet feather arrow h5 hdf5 nc duckdb onnx safetensors shp gpkg tif tiff"
_READS = re.compile(r"read|scan|load|open|File\(|[Dd]ataset|Session|duckdb")
_NATIVE_READERS = re.compile(r"^\s*(?:import|from) (?:pyarrow|polars|duckdb)\b", re.M)


def add_file(plugins: Plugins, given: str) -> None:
    """Read a file of the experiment's folder into `plugins`. Raises `OSError` or `ValueError`."""
    name = Path(os.path.normpath(given))
    room = MAX_BYTES - sum(map(len, plugins.files.values()))
    with Path(plugins.folder, name).open("rb") as file:
        content = file.read(room + 1)
    if not _stays_inside(name):
        raise ValueError("a data file must be in the experiment's folder, or below it")
    if len(content) > room:
        raise ValueError(f"the data files are over their limit of {MAX_BYTES // 10**6} MB in all")
    plugins.files[name.as_posix()] = content


@contextlib.contextmanager
def working_folder(plugins: Plugins) -> Iterator[Path]:
    """Work in the experiment's folder or, if this machine lacks it as it was, in a stand-in."""
    folder = Path(plugins.folder)
    with contextlib.ExitStack() as stack:
        if not _is_as_it_was(plugins):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="simsweep-")))
            for name, content in plugins.files.items():
                if not _stays_inside(Path(name)):
                    raise InputError(f"The data file {brief(name)} lies outside its folder.")
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
        if plugins.folder or plugins.files:
            stack.enter_context(contextlib.chdir(folder))
        yield folder


def unlisted_files(plugins: Plugins) -> list[str]:
    """Return the files in the experiment's folder that a plug-in names, and that do not travel."""
    texts = {text for source in plugins.sources.values() for text in _texts(source.text)}
    return sorted(
        text
        for text in texts
        if os.path.isfile(Path(plugins.folder, text))  # noqa: PTH113  (any text is safe here)
        and _stays_inside(Path(text))
        and Path(text).as_posix() not in plugins.files
    )


def natively_read_files(plugins: Plugins) -> set[str]:
    """Return the files that a plug-in names, and that libraries read with no audit event.

    A name that it puts together stands for all that fit, here or one folder down.
    """
    found: set[str] = set()
    for source in plugins.sources.values():
        suffixes = _NATIVE_SUFFIXES.split()
        suffixes += ["csv", "tsv", "json", "jsonl"] if _NATIVE_READERS.search(source.text) else []
        for text in _texts(source.text) if _READS.search(source.text) else ():
            names = {text, *re.findall(r"'([^']+)'", text)}  # The second, as in SQL.
            for name in (name for name in names if name.rpartition(".")[2].lower() in suffixes):
                found |= {name} if os.path.isfile(name) else _fitting(name)  # noqa: PTH113
    return found - plugins.files.keys()


def _fitting(name: str) -> set[str]:
    if not re.fullmatch(r"[\w {}:%*./-]{1,200}", name) or name.startswith("/"):
        return set()
    pattern = re.sub(r"(\{[^}]*\}|%\d*[ds]|\*|^(?=\.\w+$))+", "*", name)
    return {*glob.glob(pattern), *glob.glob(f"*/{pattern}")}  # noqa: PTH207


def _texts(source: str) -> Iterator[str]:
    """Yield the texts in source code, with `{}` for what an f-string fills in."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.JoinedStr):
                yield "".join(
                    str(p.value) if type(p) is ast.Constant else "{}" for p in node.values
                )
                for part in (part for part in node.values if type(part) is ast.Constant):
                    part.value = None  # So that it is not taken for a text of its own.
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def _stays_inside(name: Path) -> bool:
    return not name.is_absolute() and ".." not in name.parts


def _is_as_it_was(plugins: Plugins) -> bool:
    folder = Path(plugins.folder)
    try:
        return folder.is_dir() and all(
            (folder / name).read_bytes() == content for name, content in plugins.files.items()
        )
    except OSError:
        return False
