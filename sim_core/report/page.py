"""Puts the sections, their style and their scripts into one HTML file."""

import base64
import contextlib
import functools
import hashlib
import importlib.util
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jinja2
import pyarrow.dataset as ds
from markupsafe import Markup, escape

from sim_core.analysis.humans import People
from sim_core.analysis.snapshot import Snapshot
from sim_core.analysis.status import summarise
from sim_core.errors import InputError
from sim_core.report.figures import CATEGORIES, as_json
from sim_core.report.heading import heading
from sim_core.report.health import health
from sim_core.report.outline import Outline
from sim_core.report.pictures import galleries
from sim_core.report.rendering import drawn
from sim_core.report.sections import sections_of
from sim_core.report.transcripts import transcripts
from sim_core.store.datasets import dataset

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("figures", "pictures", "turns", "transcripts", "live", "page")


def page(snapshot: Snapshot, version: str, people: People | None, stamp: bytes) -> bytes:
    """Return the report, which ends in `stamp`. Raises `InputError`."""
    outline = Outline(snapshot)
    with tables(snapshot) as table:
        sections = findings(outline, table, people)
        sections["transcripts"] = transcripts(outline, table, sections["health"].tables.values())
    return with_scripts(markup(sections | {"version": version}) + stamp)


@contextlib.contextmanager
def tables(snapshot: Snapshot) -> Iterator[Callable[[str], ds.Dataset]]:
    """Give a function that returns a table by its name."""
    with tempfile.TemporaryDirectory(prefix="simsweep-") as scratch:
        yield functools.cache(
            lambda name: dataset(snapshot.folder, snapshot.view, name, Path(scratch))
        )


def findings(
    outline: Outline, table: Callable[[str], ds.Dataset], people: People | None = None
) -> dict[str, Any]:
    """Return what the templates show, but for the transcripts. Raises `InputError`."""
    return {
        "heading": heading(outline),
        **sections_of(outline, table, people)._asdict(),
        "galleries": galleries(outline, table),
        "health": health(outline, summarise(outline.snapshot.folder, outline.view)),
    }


def markup(sections: dict[str, Any], name: str = "page.html", *, is_live: bool = False) -> bytes:
    """Return a filled template. A page that `is_live` may ask its own server for more."""
    policy = _scripts()[1] + "; connect-src 'self'" * is_live
    parts = {"policy": policy, "style": _asset("report.css") + _asset("figures.css")}
    template = _templates().get_template(name)
    return template.render(sections | parts, colours=CATEGORIES, is_live=is_live).encode()


def with_scripts(html: bytes) -> bytes:
    """Return a page's markup with its scripts."""
    # The scripts' megabytes stay bytes. Through the template, they would be copied many times.
    body, *end = html.rpartition(b"</body>")
    scripts = (part for script in _scripts()[0] for part in (b"<script>", script, b"</script>\n"))
    return b"".join([body, *scripts, *end])


def prepare() -> None:
    """Do now the work that is the same for every page."""
    _scripts()
    for path in _ASSETS.glob("*.html"):
        _templates().get_template(path.name)


@functools.cache
def _scripts() -> tuple[list[bytes], str]:
    own = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    scripts = [_plotly(), own.encode()]
    return scripts, _policy(scripts)


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text("utf-8")


def _plotly() -> bytes:
    """Return the plotly.js that the Python package ships, without importing that."""
    package = importlib.util.find_spec("plotly")
    if package is None or package.origin is None:
        raise InputError("The report needs the package plotly. Install simsweep again.")
    script = (Path(package.origin).parent / "package_data" / "plotly.min.js").read_bytes()
    return script.replace(b"\r\n", b"\n")  # As a browser does before it checks the hash.


def _policy(scripts: list[bytes]) -> str:
    """Return a Content-Security-Policy under which only `scripts` run, and nothing is fetched."""
    digests = (base64.b64encode(hashlib.sha256(script).digest()) for script in scripts)
    allowed = " ".join(f"'sha256-{digest.decode()}'" for digest in digests)
    return (
        f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; "
        "img-src data: blob:; base-uri 'none'; form-action 'none'"
    )


def _prose(text: str) -> Markup:
    """Return a sentence that the terminal may also print, with code in place of its backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["drawn"] = drawn
    environment.filters["prose"] = _prose
    environment.filters["json"] = lambda value: Markup(as_json(value).decode())
    return environment
