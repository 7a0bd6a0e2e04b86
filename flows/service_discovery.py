"""How commands find the services that `simsweep up` keeps running, and show that they use them.

Both sides *post* a file, and lock it while they live. So a file that a kill or a reboot has left
behind counts for nothing, and no process id is ever trusted.
"""

import contextlib
import fcntl
import os
import sys
import tempfile
import uuid
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import httpx
import msgspec

from flows.server import Access, state_folder
from sim_core.errors import InputError

FORMAT = 1
POOL = "simsweep"


class Services(msgspec.Struct, frozen=True):
    """What `up` posts. `variables` are the names in its environment, which its worker has too."""

    prefect: Access
    ray_address: str
    ray_token: str
    installation: str
    variables: list[str]
    format: int = FORMAT

    @property
    def settings(self) -> dict[str, str]:
        """The variables that point a Prefect client at them."""
        return self.prefect.settings(folder() / "prefect")

    def answer(self) -> bool:
        """Return whether they can be reached: another machine may share this home folder."""
        try:
            health = f"{self.prefect.url}/api/health"
            return httpx.get(health, timeout=10, trust_env=False).is_success
        except httpx.HTTPError:
            return False


def folder() -> Path:
    """Return where `up` keeps its files."""
    return state_folder() / "up"


def record() -> Path:
    """Return the file that `up` posts. Removing it asks the services to stop."""
    return folder() / "services.json"


def is_kept() -> bool:
    """Return whether the process of `up` lives: it may be starting or stopping the services."""
    return read_posted(folder() / "lock") is not None


def installation() -> str:
    """Return what a command and Ray must have in common."""
    packages = (f"{name} {version(name)}" for name in ("simsweep", "ray", "prefect"))
    return f"{sys.prefix} ({', '.join(packages)})"


def find() -> Services | None:
    """Return the services, if they are up. Raises `InputError` if another simsweep posted them."""
    if (content := read_posted(record())) is None:
        return None
    with contextlib.suppress(msgspec.DecodeError):
        if (services := msgspec.json.decode(content, type=Services)).format == FORMAT:
            return services
    raise InputError(
        f"{record()} is damaged, or of another version of simsweep. Run `simsweep down`."
    )


def using(out: str) -> contextlib.AbstractContextManager[None]:
    """Show, within the block, that the sweep in `out` needs the services."""
    return posted(folder() / "sweeps" / uuid.uuid4().hex, os.fsencode(out))


def sweeps() -> list[str]:
    """Return the output folders of the sweeps that need the services now."""
    found = set()
    for path in folder().glob("sweeps/[!.]*"):
        if (out := read_posted(path)) is None:
            path.unlink(missing_ok=True)
        else:
            found.add(os.fsdecode(out))
    return sorted(found)


@contextlib.contextmanager
def posted(path: Path, content: bytes) -> Iterator[None]:
    """Keep a file, that only this user can read, whole and locked."""
    path.parent.mkdir(exist_ok=True)
    descriptor, staged = tempfile.mkstemp(prefix=".", dir=path.parent)
    with os.fdopen(descriptor, "wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(content)
        file.flush()
        Path(staged).replace(path)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def read_posted(path: Path) -> bytes | None:
    """Return a file's content if a living process has it locked, and else None."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read()
    return None
