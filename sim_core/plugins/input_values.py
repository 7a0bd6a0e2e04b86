"""Names a plug-in's inputs, and finds the values that they have on this machine."""

import contextlib
import importlib.util
import os
import sys
from importlib import metadata
from pathlib import Path

import xxhash

from sim_core.experiment.spec import fingerprint

ABSENT = "absent"
# A larger file goes by its size and time, as every command and every job would read it whole.
MAX_HASHED_BYTES = 256_000_000


def name_of(kind: str, path: str, folder: str) -> str:
    """Return the name of a file or folder. One near the experiment's `folder` may move with it."""
    relative = Path(os.path.relpath(path, folder))
    is_near = relative.parts.count("..") <= min(2, len(Path(folder).parts) - 3)
    return f"{kind} {relative.as_posix() if is_near or '..' not in relative.parts else path}"


def value_of(name: str, folder: str) -> str:
    """Return an input's hash or version, or `ABSENT`."""
    kind, _, what = name.partition(" ")
    if kind == "package":
        return _version_of(what)
    if kind == "module":
        return _source_of(what)
    if kind == "variable":
        return fingerprint(os.environ[what]) if what in os.environ else ABSENT
    path = Path(folder, what)
    try:
        if kind == "folder":
            return fingerprint(sorted(p.name for p in path.iterdir() if p.name[0] not in "._"))
        if not path.is_file():
            return ABSENT
        if (status := path.stat()).st_size > MAX_HASHED_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}"
        digest = xxhash.xxh3_128()
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        return digest.hexdigest()
    except OSError:
        return ABSENT


def in_words(name: str) -> str:
    """Return an input as a message names it."""
    return name.removeprefix("file ") if name.startswith("file ") else f"the {name}"


def _source_of(module: str) -> str:
    """Return a hash of a top-level module's file, or of all Python files in its package."""
    if (spec := importlib.util.find_spec(module)) is None:
        return ABSENT
    folders = map(Path, spec.submodule_search_locations or ())
    files = sorted(file for folder in folders for file in folder.rglob("*.py")) or [
        Path(spec.origin or "")
    ]
    return fingerprint([value_of(f"file {file}", "") for file in files])


def _version_of(package: str) -> str:
    """Return the version of what installs a top-level package."""
    with contextlib.suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    if package in sys.builtin_module_names:
        return ABSENT
    # `packages_distributions` would take a second to say that scikit-learn installs sklearn.
    versions = {
        found.version
        for found in metadata.distributions()
        if package in (found.read_text("top_level.txt") or "").split()
        or any(f"\n{package}{end}" in f"\n{found.read_text('RECORD')}" for end in ("/", ".py,"))
    }
    return " ".join(sorted(versions)) or ABSENT
